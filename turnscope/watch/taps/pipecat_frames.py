"""Pipecat's standard frames as events. It knows them by name, since versions differ."""

from array import array
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakValueDictionary

from . import events
from .class_names import names_of
from .pipecat_services import Services, billed, tool_failed
from .pipecat_turns import TurnExplainer

_PLAIN_EVENTS: dict[str, Callable[[float], events.TapEvent]] = {
    "InterruptionFrame": events.Interrupted,
    "UserTurnResponseCancelFrame": events.SpeculationDropped,
    "EagerEndOfTurnCancelFrame": events.SpeculationDropped,
    "LLMFullResponseStartFrame": lambda at_ms: events.WorkStarted(at_ms, "llm"),
    "LLMFullResponseEndFrame": lambda at_ms: events.WorkEnded(at_ms, "llm"),
    "LLMThoughtTextFrame": lambda at_ms: events.WorkOutput(at_ms, "llm", ""),
    "TTSStartedFrame": lambda at_ms: events.WorkStarted(at_ms, "tts"),
    "TTSStoppedFrame": lambda at_ms: events.WorkEnded(at_ms, "tts"),
}
# Each is the first that a service gives for a piece of work.
_WORK_BEGUN = {"LLMFullResponseStartFrame", "TTSStartedFrame", "TranscriptionFrame"}
# About -45 dBFS.
_AUDIBLE_PEAK = 260


class FrameReader:
    """Turns each frame into events, the first time that it is pushed."""

    def __init__(self) -> None:
        self.turns = TurnExplainer()
        self.services = Services()
        # The worker gets frames from another, over Pipecat's bus.
        self.bridged = False
        self._seen: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._microphone: object = None
        self._voice: object = None
        self._last_vad: str | None = None
        self._speaking = False
        # The model listens while it speaks, and waits for no turn to end. OpenAI Live does that.
        self._duplex = False

    def is_new(self, frame: Any) -> bool:
        new = frame.id not in self._seen
        self._seen[frame.id] = frame
        return new

    def forget_caller(self) -> None:
        self._microphone = None

    def read(
        self, at_ms: float, source: Any, frame: Any, upstream: bool = False
    ) -> Iterator[events.TapEvent]:
        names = names_of(frame)
        if names & _WORK_BEGUN:
            yield from self.services.made(at_ms, source, frame)
        if "InputAudioRawFrame" in names:
            if self.bridged and "BaseInputTransport" not in names_of(source):
                # The caller is another worker's, which measures the call.
                return
            # One speaker's audio, from where it enters. Later processors may send copies.
            origin = (source, frame.transport_source, getattr(frame, "user_id", None))
            self._microphone = self._microphone or origin
            if origin == self._microphone:
                yield events.CallerAudio(at_ms, frame.audio, frame.sample_rate, frame.num_channels)
        elif upstream and frame.broadcast_sibling_id is not None:
            # A broadcast is two frames, and one is enough.
            return
        elif plain := next((make for name, make in _PLAIN_EVENTS.items() if name in names), None):
            yield plain(at_ms)
        elif "BaseOutputTransport" in names_of(source):
            yield from self._played(at_ms, frame, names)
        else:
            self.turns.note(source, frame, names)
            yield from self._heard(at_ms, frame, names)
            yield from self._made(at_ms, source, frame, names)
            yield from self._reported(at_ms, source, frame, names)

    def _heard(self, at_ms: float, frame: Any, names: frozenset[str]) -> Iterator[events.TapEvent]:
        # The user aggregator sends its VAD's frames both ways, and does not mark them as a pair.
        if "VADUserStartedSpeakingFrame" in names and self._last_vad != "started":
            self._last_vad = "started"
            yield events.VadStarted(at_ms)
        elif "VADUserStoppedSpeakingFrame" in names and self._last_vad != "stopped":
            self._last_vad = "stopped"
            yield events.VadStopped(at_ms)
            if self._duplex:
                yield events.TurnEnded(at_ms)
                yield events.TurnExplained(at_ms, "the model itself")
        elif "UserStartedSpeakingFrame" in names and not self._last_vad:
            yield events.VadStarted(at_ms)
        elif "UserStoppedSpeakingFrame" in names and not (self._duplex and self._last_vad):
            yield events.TurnEnded(at_ms)
        elif names & {"TranscriptionFrame", "InterimTranscriptionFrame", "EagerTranscriptionFrame"}:
            yield events.Transcribed(at_ms, frame.text, "TranscriptionFrame" in names)

    def _made(
        self, at_ms: float, source: Any, frame: Any, names: frozenset[str]
    ) -> Iterator[events.TapEvent]:
        if "LLMTextFrame" in names:
            yield events.WorkOutput(at_ms, "llm", frame.text)
        elif "TTSTextFrame" in names:
            yield events.WorkOutput(at_ms, "tts", frame.text)
        elif "TTSAudioRawFrame" in names:
            # Only from the service, since a later processor may send copies.
            self._voice = source if "AIService" in names_of(source) else self._voice or source
            if source is self._voice:
                yield events.Synthesized(at_ms, frame.num_frames / frame.sample_rate * 1000)
        elif "SpeechOutputAudioRawFrame" in names and "LLMService" in names_of(source):
            if not self._duplex:
                self._duplex = True
                yield from self.services.speaks(at_ms, source)
            # This stream never stops, so it is a reply only while there is sound in it.
            if not self._speaking and max(array("h", frame.audio), default=0) > _AUDIBLE_PEAK:
                yield events.Synthesized(at_ms, frame.num_frames / frame.sample_rate * 1000)
        elif "FunctionCallInProgressFrame" in names:
            yield events.WorkStarted(at_ms, "tool", frame.tool_call_id, frame.function_name)
        elif "FunctionCallResultFrame" in names and getattr(frame.properties, "is_final", True):
            yield from _tool_result(at_ms, source, frame)
        elif "FunctionCallCancelFrame" in names:
            # Only a time-out asks the LLM to go on.
            late = "it timed out" if getattr(frame, "run_llm", False) else None
            yield events.WorkEnded(at_ms, "tool", frame.tool_call_id, True, bool(late), late, "timeout")

    def _reported(
        self, at_ms: float, source: Any, frame: Any, names: frozenset[str]
    ) -> Iterator[events.TapEvent]:
        if "ErrorFrame" in names:
            yield from self.services.failed(at_ms, source, frame)
        elif "LLMServiceMetadataFrame" in names and frame.is_realtime_service:
            yield from self.services.speaks(at_ms, source)
        elif "MetricsFrame" in names:
            yield from billed(at_ms, source, frame)

    def _played(self, at_ms: float, frame: Any, names: frozenset[str]) -> Iterator[events.TapEvent]:
        if frame.transport_destination is not None:
            return
        if names & {"BotStartedSpeakingFrame", "BotStoppedSpeakingFrame"}:
            self._speaking = "BotStartedSpeakingFrame" in names
            yield events.PlaybackStarted(at_ms) if self._speaking else events.PlaybackStopped(at_ms)
        elif "OutputAudioRawFrame" in names and self._speaking:
            yield events.AgentAudio(at_ms, frame.audio, frame.sample_rate, frame.num_channels)


def _tool_result(at_ms: float, llm: Any, frame: Any) -> Iterator[events.TapEvent]:
    properties, result = frame.properties, frame.result
    handler = getattr(getattr(llm, "_functions", {}).get(frame.function_name), "handler", None)
    is_flows = getattr(handler, "__module__", "").startswith(("pipecat.flows", "pipecat_flows"))
    if is_flows and properties is None and isinstance(result, dict) and result.get("status") == "error":
        # Flows catches the exception, and gives it to the LLM as the result.
        yield tool_failed(at_ms, frame.tool_call_id, result.get("error", ""))
        return
    follows = False not in (frame.run_llm, properties and properties.run_llm)
    yield events.WorkEnded(at_ms, "tool", frame.tool_call_id, reply_follows=follows)
    if not follows and properties and properties.on_context_updated:
        yield events.HandOverStarted(at_ms, f"the transition after {frame.function_name}")
