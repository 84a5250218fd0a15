"""Following the attempts at a reply in any Pipecat pipeline, from its standard frames alone."""

import itertools
import math
from typing import Any

from pipecat.frames import frames
from pipecat.metrics.metrics import LLMUsageMetricsData, STTUsageMetricsData
from pipecat.observers.base_observer import FramePushed
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.ai_service import AIService
from pipecat.transports.base_output import BaseOutputTransport

from turnscope.core.secrets import brief
from turnscope.instrumentation.marks.kinds import (
    LlmEnd,
    LlmStart,
    LlmText,
    LlmToken,
    MarkSink,
    ModelAudio,
    ModelEnd,
    ModelStart,
    OperationEnd,
    OperationStart,
    PartialTranscript,
    Release,
    Silence,
    SpeechStart,
    SttEnd,
    ToolEnd,
    ToolStart,
    TtsAudio,
    TtsEnd,
    TtsStart,
)
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.attempt import WatchedAttempt, WatchedOperation
from turnscope.watch.speaker import REPORTING_MS

# A reply is over after this long with nothing running. One that has yet to sound is given longer.
_IDLE_MS, _GIVE_UP_MS = 1000, 15_000
_CHUNK_MS = 40.0
_OPERATIONS: dict[str, tuple[type[OperationStart], type[OperationEnd]]] = {
    "llm": (LlmStart, LlmEnd),
    "tts": (TtsStart, TtsEnd),
    "model": (ModelStart, ModelEnd),
}
# Audio that was on its way to the transport can still sound this long after an interruption.
_STRAGGLE_MS = 200


class Tracker:
    """Turns a bot's frames into marks.

    An attempt is `_pending` from the caller's silence, and the `_reply` once the bot starts on it.
    """

    def __init__(self, sink: MarkSink, stereo: StereoRecorder) -> None:
        self._sink = sink
        self._stereo = stereo
        self._numbers = itertools.count(1)
        self._pending: WatchedAttempt | None = None
        self._reply: WatchedAttempt | None = None
        self._words: list[str] = []
        self._words_ms = self._streamed_s = 0.0
        self._interrupted: WatchedAttempt | None = None
        self._last_vad: type[frames.Frame] | None = None
        self._speech_to_speech = self._speaking = False
        self._chunk_ms = _CHUNK_MS

    def see(self, at_ms: float, push: FramePushed) -> None:
        frame = push.frame
        self._settle(at_ms)
        # A broadcast is two frames, and the first that comes is enough.
        if frame.broadcast_sibling_id is not None and push.direction is FrameDirection.UPSTREAM:
            return
        if isinstance(frame, frames.LLMServiceMetadataFrame):
            self._speech_to_speech = frame.is_realtime_service
        elif isinstance(frame, frames.InterruptionFrame):
            self._interrupt(at_ms)
        elif isinstance(frame, frames.ErrorFrame):
            if isinstance(frame.processor or push.source, AIService) and (
                failed := self._reply or self._pending
            ):
                failed.error, failed.active_ms = brief(frame.error), at_ms
        elif isinstance(frame, frames.MetricsFrame):
            self._count(frame)
        elif isinstance(push.source, BaseOutputTransport):
            self._play(at_ms, frame)
        elif not (self._listen(at_ms, frame) or self._think(at_ms, frame)):
            self._speak(at_ms, push)

    def advance(self, now_ms: float, over: bool) -> None:
        self._settle(math.inf if over else now_ms)
        if (pending := self._pending) and (over or now_ms - pending.active_ms > _GIVE_UP_MS):
            self._drop_pending(pending.active_ms if over else now_ms, cut=False)
        if reply := self._reply:
            reply.note_audible(now_ms)
            busy = self._speaking or reply.busy(now_ms)
            expects_more = not (reply.sound or reply.error)
            idle_ms = now_ms - max(reply.active_ms, reply.sound.end_ms if reply.sound else 0)
            if over or (not busy and idle_ms > (_GIVE_UP_MS if expects_more else _IDLE_MS)):
                self._reply = None
                reply.close(now_ms if over else now_ms - idle_ms, cut=False)

    def _listen(self, at_ms: float, frame: frames.Frame) -> bool:
        if type(frame) is self._last_vad:
            # The user aggregator sends its VAD's frames both ways, and does not mark them as a pair.
            return True
        if isinstance(frame, frames.VADUserStartedSpeakingFrame):
            self._last_vad = type(frame)
            self._sink(SpeechStart(at_ms=at_ms))
        elif isinstance(frame, frames.UserStartedSpeakingFrame) and not self._last_vad:
            self._sink(SpeechStart(at_ms=at_ms))
        elif isinstance(frame, frames.VADUserStoppedSpeakingFrame):
            self._last_vad = type(frame)
            self._drop_pending(at_ms, cut=True)
            self._hear_silence(at_ms)
        elif isinstance(frame, frames.InterimTranscriptionFrame):
            self._sink(PartialTranscript(at_ms=at_ms, text=frame.text))
        elif isinstance(frame, frames.TranscriptionFrame):
            if self._speech_to_speech and self._reply and not self._pending:
                self._reply.recorder.write(SttEnd(at_ms=at_ms, status="ok", text=frame.text.strip()))
            else:
                self._words, self._words_ms = [*self._words, frame.text.strip()], at_ms
        elif isinstance(frame, frames.UserStoppedSpeakingFrame):
            self._release(at_ms)
        else:
            return False
        return True

    def _hear_silence(self, at_ms: float) -> WatchedAttempt:
        pending = self._pending = WatchedAttempt(next(self._numbers), self._sink, at_ms)
        pending.silence_ms = at_ms
        pending.recorder.write(Silence(at_ms=at_ms, utterance=pending.number))
        return pending

    def _release(self, at_ms: float) -> None:
        attempt = self._pending or (
            self._reply if self._reply and not self._reply.released and not self._reply.sound else None
        )
        if attempt is None and self._speech_to_speech:
            attempt = self._hear_silence(at_ms)
        elif attempt is None:
            attempt = self._pending = WatchedAttempt(next(self._numbers), self._sink, at_ms)
        attempt.released, attempt.active_ms = True, at_ms
        attempt.recorder.write(Release(at_ms=at_ms))
        if self._speech_to_speech:
            self._start(at_ms, "model")

    def _end_transcript(self, attempt: WatchedAttempt, at_ms: float) -> None:
        words, self._words = self._words, []
        used: dict[str, Any] = {"streamed_s": round(self._streamed_s, 3)} if self._streamed_s else {}
        self._streamed_s = 0.0
        if words:
            attempt.recorder.write(
                SttEnd(
                    at_ms=max(self._words_ms, attempt.silence_ms or 0),
                    status="ok",
                    text=" ".join(words),
                    **used,
                )
            )
        elif attempt.silence_ms is not None and not self._speech_to_speech:
            attempt.recorder.write(SttEnd(at_ms=at_ms, status="cancelled", text=None, **used))

    def _drop_pending(self, at_ms: float, cut: bool) -> None:
        pending, self._pending = self._pending, None
        if pending:
            self._end_transcript(pending, at_ms)
            pending.close(at_ms, cut and not pending.error)

    def _replying(self, at_ms: float, answers: bool = False) -> WatchedAttempt:
        """The attempt that is replying. A bot that speaks unasked, as to greet, gets a new one."""
        self._settle(math.inf)
        reply, pending = self._reply, self._pending
        if pending and (reply is None or (answers and (pending.released or not reply.awaits_model))):
            if reply:
                reply.close(at_ms, cut=False)
            self._end_transcript(pending, at_ms)
            reply, self._pending = pending, None
        reply = self._reply = reply or WatchedAttempt(next(self._numbers), self._sink, at_ms)
        reply.active_ms = at_ms
        return reply

    def _start(self, at_ms: float, service: str) -> WatchedOperation:
        reply = self._replying(at_ms, answers=service != "tts")
        if work := reply.running(service):
            return work
        start, end = _OPERATIONS[service]
        mark = TtsStart(at_ms=at_ms, chunk=len(reply.work["tts"])) if service == "tts" else start(at_ms=at_ms)
        reply.work[service].append(work := WatchedOperation(end, reply.recorder.start(mark)))
        if service != "tts":
            reply.awaits_model = False
        return work

    def _think(self, at_ms: float, frame: frames.Frame) -> bool:
        service = "model" if self._speech_to_speech else "llm"
        reply = self._reply
        work = reply.running(service) if reply else None
        if isinstance(frame, frames.LLMFullResponseStartFrame):
            self._start(at_ms, service)
        elif isinstance(frame, frames.LLMTextFrame | frames.LLMThoughtTextFrame):
            if reply and work:
                self._token(at_ms, reply, work, frame.text if isinstance(frame, frames.LLMTextFrame) else "")
        elif isinstance(frame, frames.LLMFullResponseEndFrame):
            if reply and work:
                work.end_ms = reply.active_ms = at_ms
        elif isinstance(frame, frames.FunctionCallInProgressFrame):
            reply = self._replying(at_ms)
            operation = reply.recorder.start(ToolStart(at_ms=at_ms, text=frame.function_name))
            reply.tools[frame.tool_call_id] = WatchedOperation(
                ToolEnd, operation, data={"text": frame.function_name}
            )
        elif isinstance(frame, frames.FunctionCallResultFrame):
            if reply and (tool := reply.tools.get(frame.tool_call_id)):
                tool.end_ms = reply.active_ms = at_ms
                if False not in (frame.run_llm, frame.properties and frame.properties.run_llm):
                    reply.awaits_model = reply.follows_tool = True
        else:
            return False
        return True

    def _token(self, at_ms: float, reply: WatchedAttempt, work: WatchedOperation, text: str) -> None:
        work.data |= {
            "text": work.data["text"] + text,
            "chunks": work.data.get("chunks", 0) + 1,
            "last_token_ms": round(at_ms, 2),
        }
        if self._speech_to_speech:
            return
        if work.data["chunks"] == 1:
            reply.recorder.write(LlmToken(at_ms=at_ms))
        if not work.has_output and any(map(str.isalnum, text)):
            work.has_output = True
            reply.recorder.write(LlmText(at_ms=at_ms))

    def _speak(self, at_ms: float, push: FramePushed) -> None:
        frame, reply = push.frame, self._reply
        if isinstance(frame, frames.TTSStartedFrame) and not self._speech_to_speech:
            self._start(at_ms, "tts")
        elif reply is None:
            return
        elif isinstance(frame, frames.TTSTextFrame) and reply.work["tts"]:
            reply.work["tts"][-1].data["text"] += f" {frame.text.strip()}"
        elif isinstance(frame, frames.TTSStoppedFrame):
            reply.pad_to(self._chunk_ms)
            if work := reply.running("tts"):
                work.end_ms = reply.active_ms = at_ms
        elif isinstance(frame, frames.TTSAudioRawFrame) and (reply.voice or push.source) is push.source:
            reply.voice, reply.active_ms, reply.error = push.source, at_ms, None
            service, kind = ("model", ModelAudio) if self._speech_to_speech else ("tts", TtsAudio)
            work = reply.running(service)
            if (work and not work.has_output) or not reply.fed_ms:
                reply.first_fed_ms = reply.first_fed_ms or at_ms
                reply.recorder.write(kind(at_ms=at_ms, chunk=max(len(reply.work["tts"]) - 1, 0)))
                if reply.follows_tool and not reply.awaits_model and reply.answer_from_ms is None:
                    reply.answer_from_ms = reply.fed_ms
            if work:
                work.has_output = True
            reply.fed_ms += frame.num_frames / frame.sample_rate * 1000

    def _play(self, at_ms: float, frame: frames.Frame) -> None:
        if frame.transport_destination is not None:
            return
        if isinstance(frame, frames.BotStartedSpeakingFrame):
            self._speaking = True
            (self._interrupted or self._replying(at_ms)).sound_from(self._stereo, at_ms)
        elif isinstance(frame, frames.BotStoppedSpeakingFrame):
            self._speaking = False
            # Some services never say that they have stopped.
            if self._reply and (work := self._reply.running("tts")) and work.has_output:
                work.end_ms = self._reply.active_ms
        elif isinstance(frame, frames.OutputAudioRawFrame) and self._speaking:
            reply = self._interrupted or self._reply
            if reply and not reply.sound and reply.first_fed_ms is not None:
                # After stragglers the transport thinks that the bot is still speaking, so it does not say so.
                reply.sound_from(self._stereo, max(reply.first_fed_ms, at_ms - REPORTING_MS))
            if reply and reply.sound:
                self._chunk_ms = frame.num_frames / frame.sample_rate * 1000 or _CHUNK_MS
                reply.sound.add(at_ms, frame)

    def _interrupt(self, at_ms: float) -> None:
        """Cuts the reply, if there is one.

        Pipecat sends one whenever the caller starts, whether or not there is anything to stop.
        """
        reply, self._reply = self._reply, None
        if reply:
            unfinished = self._speaking or reply.busy(at_ms) or reply.awaits_model or reply.sound is None
            if unfinished and not reply.error:
                self._interrupted, reply.active_ms = reply, at_ms
            else:
                reply.close(at_ms, cut=False)
        if self._interrupted and self._interrupted.sound:
            self._interrupted.sound.cut(at_ms)
        self._speaking = False

    def _settle(self, now_ms: float) -> None:
        if (reply := self._interrupted) and now_ms > reply.active_ms + _STRAGGLE_MS:
            self._interrupted = None
            reply.close(reply.active_ms, cut=True)

    def _count(self, frame: frames.MetricsFrame) -> None:
        for metric in frame.data:
            if isinstance(metric, STTUsageMetricsData):
                self._streamed_s += metric.value.audio_seconds
            elif isinstance(metric, LLMUsageMetricsData) and self._reply:
                for work in (self._reply.work["llm"] + self._reply.work["model"])[-1:]:
                    work.data |= {
                        "input_tokens": metric.value.prompt_tokens,
                        "output_tokens": metric.value.completion_tokens,
                    }
