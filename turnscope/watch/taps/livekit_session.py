"""What the LiveKit tap makes of one session's calls and events."""

import functools
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from . import events
from .bot_settings import livekit_settings
from .link import Link, connect_to_watch, now_ms, report_alone, without_secrets

TAP = "_turnscope_tap"
Callback = Callable[..., object]
_FAILED_SERVICES: dict[str, events.Service] = {
    "stt_error": "stt",
    "llm_error": "llm",
    "realtime_model_error": "llm",
    "tts_error": "tts",
}


def noting(original: Callback, note: Callback, find_tap: Callable[..., Any]) -> Callback:
    """`original`, made to call `note` with the tap, the call's time, its result and its arguments."""

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        at_ms, result = now_ms(), original(*arguments, **options)
        tap = None
        try:
            if (tap := find_tap(*arguments, **options)) and not tap.link.ended.is_set():
                note(tap, at_ms, result, *arguments)
        except Exception as error:
            if tap:
                tap.link.fail(f"{type(error).__name__}: {error}")
            else:
                report_alone(
                    f"Turnscope's tap for LiveKit failed ({type(error).__name__}: {error})", crash=False
                )
        return result

    return wrapped


def wrap(owner: Any, name: str, note: Callback, find_tap: Callable[..., Any]) -> None:
    setattr(owner, name, noting(getattr(owner, name), note, find_tap))


class SessionTap:
    """Watches one `AgentSession`, which is one call."""

    def __init__(self, session: Any) -> None:
        self.link = Link(connect_to_watch, "LiveKit", "livekit-agents")
        self._send = self.link.send
        self._activity: Any = None
        self._prediction: Any = None
        self._transcript_ms = self._silence_ms = 0.0
        self._playing = self._speech_to_speech = False
        for name, note in (
            ("tool_execution_updated", self._on_tool),
            ("conversation_item_added", self._on_item),
            ("error", self._on_error),
            ("close", lambda _: self.link.ended.set()),
        ):
            session.on(name, self.link.guard()(note))

    def _after(self, owner: Any, name: str, note: Callback) -> None:
        wrap(owner, name, lambda _tap, at_ms, _result, *rest: note(at_ms, *rest), lambda *_, **__: self)

    def on_audio(self, at_ms: float, _: object, activity: Any, frame: Any) -> None:
        if activity is not self._activity:
            self._meet(at_ms, activity)
        self._send(events.CallerAudio(at_ms, bytes(frame.data), frame.sample_rate, frame.num_channels))

    def _meet(self, at_ms: float, activity: Any) -> None:
        self._activity = activity
        self._send(events.SettingsSeen(at_ms, livekit_settings(activity)))
        self._speech_to_speech = isinstance(activity.llm, import_module("livekit.agents.llm").RealtimeModel)
        for name in ("stt", "llm", "tts"):
            if service := getattr(activity, name):
                # LiveKit's classes are all called STT, LLM and TTS, so the plugin's name is the provider's.
                plugin = [*type(service).__module__.split("."), ""][2] or type(service).__name__
                kind = "model" if name == "llm" and self._speech_to_speech else name
                model = str(getattr(service, "model", "")) or None
                self._send(events.ServiceSeen(at_ms, kind, plugin, model, events.host_of(service)))

    def on_speech(self, at_ms: float, *_: object) -> None:
        self._prediction = None
        self._send(events.VadStarted(at_ms))

    def on_silence(self, at_ms: float, *_: object) -> None:
        self._silence_ms = at_ms
        self._send(events.VadStopped(at_ms))

    def on_partial(self, at_ms: float, _: object, _activity: Any, speech: Any) -> None:
        self._send(events.Transcribed(at_ms, speech.alternatives[0].text, final=False))

    def on_transcript(self, at_ms: float, _: object, _activity: Any, speech: Any) -> None:
        self._transcript_ms = at_ms
        self._send(events.Transcribed(at_ms, speech.alternatives[0].text, final=True))

    def on_prediction(self, at_ms: float, _: object, _activity: Any, prediction: Any) -> None:
        self._prediction = prediction

    def on_turn(self, at_ms: float, committed: bool, activity: Any, turn: Any) -> None:
        if committed:
            self._send(events.TurnEnded(at_ms))
            self._send(events.TurnExplained(at_ms, *self._explain(at_ms, activity.endpointing_opts, turn)))

    def _explain(self, at_ms: float, delays: Any, turn: Any) -> events.Explanation:
        waited_s, guess = turn.metrics.end_of_turn_delay or 0, self._prediction
        # Some turn detectors give no prediction, but only their doubt makes LiveKit wait this long.
        doubted = guess.probability < guess.threshold if guess else at_ms - self._transcript_ms > 50
        if doubted and waited_s >= delays["max_delay"] - 0.05:
            score = f" at {guess.probability:.2f}" if guess else ""
            return (
                f"a time-out, after the turn detector judged it unfinished{score}",
                "endpointing.max_delay",
                delays["max_delay"],
            )
        if waited_s <= delays["min_delay"] + 0.05:
            return "a silence time-out", "endpointing.min_delay", delays["min_delay"]
        if self._transcript_ms > self._silence_ms:
            return (
                "the transcript, which came after the time-out",
                "endpointing.min_delay",
                delays["min_delay"],
            )
        return "the VAD, which waits longer than the time-out", "min_silence_duration", None

    def on_server_turn(self, at_ms: float, *_: object) -> None:
        self._send(events.TurnEnded(at_ms))
        self._send(events.TurnExplained(at_ms, "the model's own turn detection"))

    def on_metrics(self, at_ms: float, _: object, _activity: Any, metrics: Any) -> None:
        if metrics.type == "llm_metrics" and metrics.prompt_tokens:
            self._send(
                events.Billed(
                    at_ms,
                    input_tokens=metrics.prompt_tokens,
                    output_tokens=metrics.completion_tokens,
                    cached_tokens=metrics.prompt_cached_tokens,
                )
            )
        elif metrics.type == "stt_metrics":
            self._send(events.Billed(at_ms, streamed_s=metrics.audio_duration))

    def on_llm(self, at_ms: float, started: Any) -> None:
        task, reply = started

        def on_token(at_ms: float, token: object) -> None:
            self._send(events.WorkOutput(at_ms, "llm", token if isinstance(token, str) else "", reply.id))

        self._send(events.WorkStarted(at_ms, "llm", reply.id))
        self._after(reply.text_ch, "send_nowait", on_token)
        self._after(reply.function_ch, "send_nowait", on_token)
        task.add_done_callback(
            lambda _: self._send(events.WorkEnded(now_ms(), "llm", reply.id, task.cancelled()))
        )

    def on_tts(self, asked_ms: float, started: Any) -> None:
        task, speech = started
        key, frames = f"{asked_ms}", 0

        def on_frame(at_ms: float, frame: Any) -> None:
            nonlocal frames
            if (frames := frames + 1) == 1:
                # Only the first frame tells when the first sentence went to the service.
                sent = getattr(speech, "synthesis_started_at", None)
                waited_s = time.perf_counter() - sent if sent else speech.ttfb or 0
                self._send(events.WorkStarted(at_ms - waited_s * 1000, "tts", key))
            self._send(events.Synthesized(at_ms, frame.duration * 1000))

        self._after(speech.audio_ch, "send_nowait", on_frame)
        task.add_done_callback(lambda _: self._send(events.WorkEnded(now_ms(), "tts", key, task.cancelled())))

    def on_output(self, _at_ms: float, _: object, _output: Any, sink: Any) -> None:
        """Listens at the last sink of the chain, which is the one that plays."""
        while sink is not None and sink.next_in_chain is not None:
            sink = sink.next_in_chain
        if sink is None or getattr(sink, TAP, None) is self:
            return
        setattr(sink, TAP, self)
        self._after(sink, "capture_frame", self._on_played)
        self._after(sink, "clear_buffer", lambda at_ms: self._stop(events.Interrupted(at_ms)))
        self._after(sink, "pause", lambda at_ms: self._send(events.PlaybackHeld(at_ms, True)))
        self._after(sink, "resume", lambda at_ms: self._send(events.PlaybackHeld(at_ms, False)))
        sink.on("playback_finished", lambda _: self._stop(events.PlaybackStopped(now_ms())))

    def _on_played(self, at_ms: float, frame: Any) -> None:
        if self._speech_to_speech:
            self._send(events.Synthesized(at_ms, frame.duration * 1000))
        if not self._playing:
            self._playing = True
            self._send(events.PlaybackStarted(at_ms))
        self._send(events.AgentAudio(at_ms, bytes(frame.data), frame.sample_rate, frame.num_channels))

    def _stop(self, event: events.TapEvent) -> None:
        if self._playing:
            self._playing = False
            self._send(event)

    def _on_tool(self, event: Any) -> None:
        update = event.update
        if update.type == "tool_call_started":
            call = update.function_call
            self._send(events.WorkStarted(now_ms(), "tool", call.call_id, call.name))
        elif update.type == "tool_call_ended":
            cancelled = update.status == "cancelled"
            self._send(
                events.WorkEnded(now_ms(), "tool", update.call_id, cancelled, update.message is not None)
            )

    def _on_item(self, event: Any) -> None:
        if (seconds := getattr(event.item, "metrics", {}).get("e2e_latency")) is not None:
            self._send(events.LatencyReported(now_ms(), seconds * 1000))

    def _on_error(self, event: Any) -> None:
        if not getattr(event.error, "recoverable", False):
            service = _FAILED_SERVICES.get(getattr(event.error, "type", ""), "agent")
            cause = without_secrets(getattr(event.error, "error", event.error))
            self._send(events.ServiceFailed(now_ms(), cause, service))
