"""One attempt at a reply in a watched bot, and the marks that it gives."""

import math
from dataclasses import dataclass, field
from typing import Any

from turnscope.core.audio_format import WINDOW_MS
from turnscope.instrumentation.marks.kinds import Kind, Mark, MarkSink, new_request_id
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.speaker import ReplyAudio


@dataclass
class WatchedOperation:
    """One operation. Its end is marked only when the attempt closes, since its usage can come after it."""

    end_kind: Kind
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
        self._request_id = new_request_id()
        self._sink = sink

    def mark(self, at_ms: float, kind: Kind, **data: Any) -> None:
        self._sink(Mark(at_ms, kind, self.number, self._request_id, data))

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
            self.mark(self.sound.start_ms, Kind.SOUND_START)
        self.sound.resume(at_ms)

    def pad_to(self, chunk_ms: float) -> None:
        """The transport fills its last chunk with silence."""
        self.fed_ms = math.ceil(round(self.fed_ms / chunk_ms, 3)) * chunk_ms

    def note_audible(self, now_ms: float) -> None:
        """Only once its time has come, since an interruption may still cut it."""
        for at_ms, into_ms in self.sound.audible[:1] if self.sound and not self.heard_audible else ():
            if at_ms <= now_ms:
                self.heard_audible = True
                self.mark(at_ms, Kind.AUDIBLE, silence_ms=into_ms)

    def close(self, at_ms: float, cut: bool) -> None:
        if cut:
            self.mark(at_ms, Kind.CANCEL)
        for work in self._all_work:
            end_ms, status = (at_ms, "cancelled") if work.end_ms is None else (work.end_ms, "ok")
            self.mark(end_ms, work.end_kind, status=status, **work.data | {"text": work.data["text"].strip()})
        if sound := self.sound:
            self.note_audible(math.inf)
            self._mark_filler(sound, cut)
            last_ms = sound.audible[-1][0] + WINDOW_MS if sound.audible else None
            details = {"last_audible_ms": last_ms, "underrun_ms": round(sound.underrun_ms, 2)}
            end_ms = max(at_ms, last_ms or 0) if cut else sound.end_ms
            self.mark(end_ms, Kind.SOUND_END, status="cancelled" if cut else "ok", **details)
        status = "interrupted" if cut else "played" if self._all_work else "empty"
        self.mark(at_ms, Kind.DONE, status="failed" if self.error else status, error=self.error)

    def _mark_filler(self, sound: ReplyAudio, cut: bool) -> None:
        """What is said before a tool's result is a filler, if an answer follows or was on its way."""
        unanswered = (
            cut and self.answer_from_ms is None and self.tools and (self.follows_tool or self.busy(math.inf))
        )
        if self.answer_from_ms or unanswered:
            self.mark(sound.start_ms, Kind.FILLER)
            from_ms = self.answer_from_ms or math.inf
            if answer_ms := next((at_ms for at_ms, into_ms in sound.audible if into_ms >= from_ms), None):
                self.mark(answer_ms, Kind.ANSWER)
