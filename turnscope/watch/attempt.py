"""One attempt at a reply in a watched bot, and the marks that it gives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from turnscope.core.audio_format import WINDOW_MS
from turnscope.core.failure import Failure, Party
from turnscope.instrumentation.marks import kinds
from turnscope.instrumentation.marks.kinds import AttemptStatus, Mark, MarkSink
from turnscope.instrumentation.marks.recorder import AttemptRecorder, new_request_id
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.reply_audio import ReplyAudio
from turnscope.watch.reply_work import ReplyWork, WatchedOperation
from turnscope.watch.taps.events import ServiceSeen

# A tool that ends the call runs until the goodbye has played. One that outlasts what was said by the first
# still owes its answer, and by the second has hung.
_OUTLASTS_MS, _HUNG_MS = 1000, 5000


@dataclass
class HeardTurn:
    """What the bot knew of the caller's turn. When a speculative request is dropped, the next one gets it."""

    silence_ms: float | None = None
    release: kinds.Release | None = None
    words: list[str] = field(default_factory=list)
    # When the last of the words came, or when the bot went on without any.
    words_ms: float | None = None
    streamed_s: float = 0.0
    stt: ServiceSeen | None = None


class WatchedAttempt:
    """Holds its first marks until it sounds or ends, since what they say is learnt after they happen."""

    def __init__(self, number: int, sink: MarkSink, at_ms: float, turn: HeardTurn) -> None:
        self.active_ms = at_ms
        self.turn = turn
        self.work = ReplyWork()
        self.sound: ReplyAudio | None = None
        # When its LLM was asked, if that was before the turn had ended.
        self.speculated_ms = math.inf
        # Each time that its audio ran out.
        self.quiet_ms: list[float] = []
        self.recorder = AttemptRecorder(self._write, number, new_request_id())
        self._sink = sink
        self._held: list[Mark] | None = []

    @property
    def speculative(self) -> bool:
        return self.speculated_ms < math.inf

    def busy(self, at_ms: float) -> bool:
        sounding = self.sound is not None and self.sound.end_ms > at_ms
        return sounding or any(one.end_ms is None for one in self.work.operations)

    def failure(self, faults: Mapping[Party, Failure]) -> Failure | None:
        """`faults` are errors whose services have given nothing since. They count if no answer sounded."""
        self.work.forgive_retried()
        if self.work.failure:
            return self.work.failure
        if self.sound and not self.work.owes_answer and self.work.answer_from_ms != math.inf:
            return None
        needless = {
            "stt": self.turn.words or self.work.operations,
            "tts": not any(one.service == "tts" or one.output_ms for one in self.work.operations),
        }
        return next((fault for party, fault in faults.items() if not needless.get(party)), None)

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

    def close(self, at_ms: float, cut: bool, failure: Failure | None = None) -> None:
        if self.sound and self.sound.paused:
            self.sound.cut(at_ms)
        self.play_until(math.inf)
        self._let_go()
        if cut:
            self.recorder.write(kinds.Cancel(at_ms=at_ms))
        self._end_transcript(at_ms)
        tool, silent_ms = self._wait_for_tool(at_ms)
        if tool and silent_ms > _HUNG_MS and not (cut or failure):
            failure = tool.failure = Failure("tool", "timeout", f"{tool.text} never returned")
        self.work.write(self.recorder, at_ms, self.speculative)
        if sound := self.sound:
            self._mark_filler(sound, given_up=cut or failure is not None or silent_ms > _OUTLASTS_MS)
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
        status: AttemptStatus = "interrupted" if cut else "played" if self.work.operations else "empty"
        self.recorder.write(kinds.Done(at_ms=at_ms, status="failed" if failure else status, failure=failure))

    def _write(self, mark: Mark) -> None:
        (self._sink if self._held is None else self._held.append)(mark)

    def _let_go(self) -> None:
        if self._held is None:
            return
        if (silence_ms := self.turn.silence_ms) is not None:
            silence = kinds.Silence(at_ms=silence_ms, utterance=self.recorder.number)
            if stt := self.turn.stt:
                silence = silence.replace(provider=stt.provider, model=stt.model)
            self.recorder.start(silence.replace(speculative=True) if self.speculative else silence)
        if self.turn.release:
            self.recorder.write(self.turn.release)
        held, self._held = self._held, None
        for mark in sorted(held, key=lambda mark: mark.at_ms):
            self._sink(mark)

    def _end_transcript(self, at_ms: float) -> None:
        turn = self.turn
        if not (turn.words or turn.silence_ms is not None) or (self.work.of("model") and not turn.words):
            return
        # A speculative request was made from words that came sooner than the final ones.
        heard_ms = min(at_ms if turn.words_ms is None else turn.words_ms, self.speculated_ms)
        end = kinds.SttEnd(at_ms=max(heard_ms, turn.silence_ms or 0))
        end = end.replace(status="ok", text=" ".join(turn.words)) if turn.words else end
        self.recorder.end(end.replace(streamed_s=round(turn.streamed_s, 3)) if turn.streamed_s else end)

    def _wait_for_tool(self, at_ms: float) -> tuple[WatchedOperation | None, float]:
        """A tool that has not returned, and how long the caller has waited for it in silence."""
        if (tool := self.work.unanswered_tool) is None:
            return None, 0
        last_ms = self.sound.audible[-1][0] if self.sound and self.sound.audible else 0
        return tool, (tool.end_ms or at_ms) - max(tool.start_ms, last_ms)

    def _mark_filler(self, sound: ReplyAudio, given_up: bool) -> None:
        """Marks what was said before a tool's result as a filler, if an answer followed or was owed."""
        from_ms = math.inf if given_up and self.work.owes_answer else self.work.answer_from_ms
        if not from_ms:
            return
        answer_ms = next((at_ms for at_ms, into_ms in sound.audible if into_ms >= from_ms), None)
        until_ms = max((ms for ms in self.quiet_ms if ms <= (answer_ms or math.inf)), default=None)
        self.recorder.write(kinds.FillerStart(at_ms=sound.start_ms, until_ms=until_ms))
        if answer_ms:
            self.recorder.write(kinds.AnswerStart(at_ms=answer_ms))
