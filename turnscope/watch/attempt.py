"""One attempt at a reply in a watched bot, and the marks that it gives."""

import math
from dataclasses import dataclass

from turnscope.core.audio_format import WINDOW_MS
from turnscope.core.failure import Failure
from turnscope.instrumentation.marks import kinds
from turnscope.instrumentation.marks.kinds import AttemptStatus, Mark, MarkSink, OperationEnd, OperationStart
from turnscope.instrumentation.marks.recorder import AttemptRecorder, new_request_id
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.reply_audio import ReplyAudio

_OPERATIONS: dict[str, tuple[type[OperationStart], type[OperationEnd]]] = {
    "llm": (kinds.LlmStart, kinds.LlmEnd),
    "tool": (kinds.ToolStart, kinds.ToolEnd),
    "tts": (kinds.TtsStart, kinds.TtsEnd),
    "model": (kinds.ModelStart, kinds.ModelEnd),
}


@dataclass
class WatchedOperation:
    """One operation. Its end is marked only when the attempt closes, since its usage can come after it."""

    service: str
    key: str
    operation: int
    text: str = ""
    end_ms: float | None = None
    cancelled: bool = False
    has_output: bool = False
    chunks: int = 0
    last_token_ms: float | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None

    def end_mark(self, closed_ms: float) -> OperationEnd:
        end = _OPERATIONS[self.service][1](
            at_ms=closed_ms if self.end_ms is None else self.end_ms,
            status="cancelled" if self.cancelled or self.end_ms is None else "ok",
            text=self.text.strip(),
        )
        if not isinstance(end, kinds.GenerationEnd):
            return end
        return end.replace(
            chunks=self.chunks,
            last_token_ms=self.last_token_ms,
            input_tokens=self.input_tokens,
            cached_tokens=self.cached_tokens,
            output_tokens=self.output_tokens,
        )


class WatchedAttempt:
    """Holds its first marks until it sounds or ends, since what they say is learnt after they happen."""

    def __init__(self, number: int, sink: MarkSink, at_ms: float) -> None:
        self.active_ms = at_ms
        self.silence_ms: float | None = None
        self.release: kinds.Release | None = None
        # When its LLM was asked, if that was before the turn had ended.
        self.guessed_ms = math.inf
        self.has_transcript = self.awaits_model = self.follows_tool = False
        self.failure: Failure | None = None
        self.sound: ReplyAudio | None = None
        self.work: list[WatchedOperation] = []
        # How much audio has been synthesized, and where in it the answer after a tool call starts.
        self.fed_ms = 0.0
        self.first_fed_ms: float | None = None
        self.answer_from_ms: float | None = None
        self.recorder = AttemptRecorder(self._write, number, new_request_id())
        self._sink = sink
        self._held: list[Mark] | None = []

    @property
    def speculative(self) -> bool:
        return self.guessed_ms < math.inf

    def of(self, service: str) -> list[WatchedOperation]:
        return [work for work in self.work if work.service == service]

    def running(self, service: str, key: str | None = None) -> WatchedOperation | None:
        return next(
            (work for work in self.of(service) if work.end_ms is None and key in (None, work.key)), None
        )

    def start(self, at_ms: float, service: str, key: str = "", name: str | None = None) -> WatchedOperation:
        mark = _OPERATIONS[service][0](at_ms=at_ms, text=name)
        if isinstance(mark, kinds.TtsStart):
            mark = mark.replace(chunk=len(self.of("tts")))
        self.work.append(work := WatchedOperation(service, key, self.recorder.start(mark), name or ""))
        return work

    def hear_silence(self, at_ms: float) -> None:
        self.silence_ms = at_ms
        self.recorder.start(kinds.Silence(at_ms=at_ms, utterance=self.recorder.number))

    def busy(self, at_ms: float) -> bool:
        sounding = self.sound is not None and self.sound.end_ms > at_ms
        return sounding or any(work.end_ms is None for work in self.work)

    def sound_from(self, stereo: StereoRecorder, at_ms: float) -> ReplyAudio:
        if self.sound is None:
            self.sound = ReplyAudio(stereo, at_ms)
            self.recorder.start(kinds.SoundStart(at_ms=self.sound.start_ms))
        elif not self.sound.paused:
            self.sound.resume(at_ms)
        return self.sound

    def play_until(self, now_ms: float) -> None:
        if self.sound:
            self.sound.play_until(now_ms)
            if self._held is not None and self.sound.audible:
                self._let_go()
                at_ms, into_ms = self.sound.audible[0]
                self.recorder.write(kinds.Audible(at_ms=at_ms, silence_ms=into_ms))

    def close(self, at_ms: float, cut: bool) -> None:
        if self.sound and self.sound.paused:
            self.sound.cut(at_ms)
        self.play_until(math.inf)
        self._let_go()
        if cut:
            self.recorder.write(kinds.Cancel(at_ms=at_ms))
        if (spoken := self.of("tts")) and not any(work.text for work in spoken):
            # LiveKit does not say what TTS was given, and it is billed by the character.
            spoken[-1].text = "".join(work.text for work in self.of("llm"))
        for work in self.work:
            self.recorder.end(work.end_mark(at_ms), work.operation)
        if sound := self.sound:
            self._mark_filler(sound, cut)
            for window_ms, _ in sound.audible:
                self.recorder.sounded(window_ms, window_ms + WINDOW_MS)
            last_ms = sound.audible[-1][0] + WINDOW_MS if sound.audible else None
            self.recorder.end(
                kinds.SoundEnd(
                    at_ms=max(at_ms, last_ms or 0) if cut else sound.end_ms,
                    status="cancelled" if cut else "ok",
                    last_audible_ms=last_ms,
                    underrun_ms=round(sound.underrun_ms, 2),
                )
            )
        status: AttemptStatus = "interrupted" if cut else "played" if self.work else "empty"
        self.recorder.write(
            kinds.Done(at_ms=at_ms, status="failed" if self.failure else status, failure=self.failure)
        )

    def _write(self, mark: Mark) -> None:
        (self._sink if self._held is None else self._held.append)(mark)

    def _let_go(self) -> None:
        if self._held is None:
            return
        if self.release:
            self.recorder.write(self.release)
        held, self._held = self._held, None
        for mark in sorted(held, key=lambda mark: mark.at_ms):
            self._sink(
                mark.replace(speculative=True)
                if self.speculative and isinstance(mark, kinds.Silence)
                else mark
            )

    def _mark_filler(self, sound: ReplyAudio, cut: bool) -> None:
        """Marks what was said before a tool's result as a filler, if an answer followed or was on its way."""
        expected = self.follows_tool or self.running("tool")
        if self.answer_from_ms or (cut and self.answer_from_ms is None and expected):
            self.recorder.write(kinds.FillerStart(at_ms=sound.start_ms))
            from_ms = self.answer_from_ms or math.inf
            if answer_ms := next((at_ms for at_ms, into_ms in sound.audible if into_ms >= from_ms), None):
                self.recorder.write(kinds.AnswerStart(at_ms=answer_ms))
