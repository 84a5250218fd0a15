"""One attempt at a reply in a watched bot, and the marks that it gives."""

import math
from dataclasses import dataclass, field
from typing import Any

from turnscope.core.audio_format import WINDOW_MS
from turnscope.instrumentation.marks.kinds import (
    AnswerStart,
    AttemptStatus,
    Audible,
    Cancel,
    Done,
    FillerStart,
    MarkSink,
    OperationEnd,
    SoundEnd,
    SoundStart,
)
from turnscope.instrumentation.marks.recorder import AttemptRecorder, new_request_id
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.speaker import ReplyAudio


@dataclass
class WatchedOperation:
    """One operation. Its end is marked only when the attempt closes, since its usage can come after it."""

    end_kind: type[OperationEnd]
    operation: int
    end_ms: float | None = None
    data: dict[str, Any] = field(default_factory=lambda: {"text": ""})
    has_output: bool = False


class WatchedAttempt:
    def __init__(self, number: int, sink: MarkSink, at_ms: float) -> None:
        self.number = number
        self.active_ms = at_ms
        self.silence_ms: float | None = None
        self.released = self.awaits_model = self.heard_audible = False
        self.error: str | None = None
        self.sound: ReplyAudio | None = None
        self.work: dict[str, list[WatchedOperation]] = {"llm": [], "tts": [], "model": []}
        self.tools: dict[str, WatchedOperation] = {}
        self.voice: object = None
        # How much audio has gone to the transport, and where in it the answer after a tool call starts.
        self.fed_ms = 0.0
        self.first_fed_ms: float | None = None
        self.answer_from_ms: float | None = None
        self.follows_tool = False
        self.recorder = AttemptRecorder(sink, number, new_request_id())

    def running(self, service: str) -> WatchedOperation | None:
        return next((work for work in self.work[service] if work.end_ms is None), None)

    @property
    def _all_work(self) -> list[WatchedOperation]:
        return [*self.tools.values(), *(work for own in self.work.values() for work in own)]

    def busy(self, at_ms: float) -> bool:
        sounding = self.sound is not None and self.sound.end_ms > at_ms
        return sounding or any(work.end_ms is None for work in self._all_work)

    def sound_from(self, stereo: StereoRecorder, at_ms: float) -> None:
        if self.sound is None:
            self.sound = ReplyAudio(stereo, at_ms)
            self.recorder.write(SoundStart(at_ms=self.sound.start_ms))
        self.sound.resume(at_ms)

    def pad_to(self, chunk_ms: float) -> None:
        """The transport fills its last chunk with silence."""
        self.fed_ms = math.ceil(round(self.fed_ms / chunk_ms, 3)) * chunk_ms

    def note_audible(self, now_ms: float) -> None:
        """Marks the first audible sample once its time has come, as an interruption may cut it."""
        for at_ms, into_ms in self.sound.audible[:1] if self.sound and not self.heard_audible else ():
            if at_ms <= now_ms:
                self.heard_audible = True
                self.recorder.write(Audible(at_ms=at_ms, silence_ms=into_ms))

    def close(self, at_ms: float, cut: bool) -> None:
        if cut:
            self.recorder.write(Cancel(at_ms=at_ms))
        for work in self._all_work:
            end = (
                work.end_kind(at_ms=at_ms, status="cancelled")
                if work.end_ms is None
                else work.end_kind(at_ms=work.end_ms, status="ok")
            )
            self.recorder.end(end.replace(**work.data | {"text": work.data["text"].strip()}), work.operation)
        if sound := self.sound:
            self.note_audible(math.inf)
            self._mark_filler(sound, cut)
            last_ms = sound.audible[-1][0] + WINDOW_MS if sound.audible else None
            end_ms = max(at_ms, last_ms or 0) if cut else sound.end_ms
            self.recorder.write(
                SoundEnd(
                    at_ms=end_ms,
                    status="cancelled" if cut else "ok",
                    last_audible_ms=last_ms,
                    underrun_ms=round(sound.underrun_ms, 2),
                )
            )
        status: AttemptStatus = "interrupted" if cut else "played" if self._all_work else "empty"
        self.recorder.write(Done(at_ms=at_ms, status="failed" if self.error else status, error=self.error))

    def _mark_filler(self, sound: ReplyAudio, cut: bool) -> None:
        """Marks a filler and the answer after it.

        What is said before a tool's result is a filler, if an answer follows or was on its way.
        """
        unanswered = (
            cut and self.answer_from_ms is None and self.tools and (self.follows_tool or self.busy(math.inf))
        )
        if self.answer_from_ms or unanswered:
            self.recorder.write(FillerStart(at_ms=sound.start_ms))
            from_ms = self.answer_from_ms or math.inf
            if answer_ms := next((at_ms for at_ms, into_ms in sound.audible if into_ms >= from_ms), None):
                self.recorder.write(AnswerStart(at_ms=answer_ms))
