"""What a caller can say of a turn besides its times: why it had no reply, and what casts doubt on it."""

from collections.abc import Callable, Iterator

from turnscope.caller.connections.base import Trouble
from turnscope.core.failure import Failure
from turnscope.instrumentation.marks.kinds import CallerSpeech, Done, Doubt, MarkSink

# No agent answers this soon after the last word, so a sound that starts then was already on its way.
_MIN_REPLY_MS = 150
_MAX_WARNINGS = 5
_TALKED_OVER = "The caller may have talked over a slow greeting. If there is one, raise caller.greeting_ms."
_NOT_READY = "The caller began before the agent said that it was ready. Raise caller.greeting_ms."


class TurnOutcomes:
    """Follows one connection's turns. No clock and no I/O."""

    def __init__(
        self, sink: MarkSink, numbers: Iterator[int], reply_end_ms: float, warn: Callable[[str], None]
    ) -> None:
        self._sink = sink
        self._numbers = numbers
        self._reply_end_ms = reply_end_ms
        self._warn = warn
        self._warned: set[str] = set()
        self._turn: CallerSpeech | None = None
        self._turns = 0
        self._agent_has_spoken = False
        # Whether the latest turn has had neither a reply nor a failure.
        self.waiting = False
        # This turn's likeliest cause of silence, and when some of the agent's audio was last dropped.
        self._trouble: Trouble | None = None
        self._audio_dropped_ms: float | None = None
        self._doubted = False

    def caller_spoke(self, sound: CallerSpeech) -> None:
        if sound.backchannel:
            return
        self.give_up(sound.at_ms - 1)
        self._turn, self.waiting, self._doubted = sound, True, False
        self._turns += 1
        self._audio_dropped_ms = None
        # What went wrong before the first turn may be why it gets no reply.
        if self._turns > 1:
            self._trouble = None

    def agent_spoke(self, at_ms: float) -> None:
        turn, first_sound, self._agent_has_spoken = self._turn, not self._agent_has_spoken, True
        if turn is None:
            return
        if at_ms >= turn.end_ms:
            self.waiting = False
            self._doubt_dropped_audio()
        if first_sound and self._turns == 1 and at_ms < turn.end_ms + _MIN_REPLY_MS:
            self._sink(Doubt(at_ms=turn.onset_ms, until_ms=turn.end_ms, reason=_TALKED_OVER))

    def agent_ready(self, at_ms: float) -> None:
        if self._turn and self._turn.onset_ms < at_ms:
            self._sink(Doubt(at_ms=self._turn.onset_ms, until_ms=at_ms, reason=_NOT_READY))

    def trouble(self, at_ms: float, trouble: Trouble) -> None:
        sentence = trouble.sentence
        if sentence not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(sentence)
            self._warn(sentence)
        if self._trouble is None or (trouble.changes_audio and not self._trouble.changes_audio):
            self._trouble = trouble
        if trouble.changes_audio:
            self._audio_dropped_ms = at_ms
            self._doubt_dropped_audio()

    def advance(self, now_ms: float) -> None:
        """Fails a turn whose reply has come and gone, all of it dropped."""
        dropped_ms, turn = self._audio_dropped_ms, self._turn
        if turn and dropped_ms is not None and turn.end_ms <= dropped_ms <= now_ms - self._reply_end_ms:
            self.give_up(now_ms)

    def give_up(self, at_ms: float, lost: Failure | None = None) -> float:
        """Fails the turn that still waits, if a cause is known. Gives the time by which it is over."""
        cause = lost or (self._trouble.failure if self._trouble else None)
        if not (self.waiting and self._turn and cause):
            return at_ms
        self.waiting, self._doubted, at_ms = False, True, max(at_ms, self._turn.end_ms)
        self._sink(Done(at_ms=at_ms, attempt=next(self._numbers), status="failed", failure=cause))
        return at_ms

    def _doubt_dropped_audio(self) -> None:
        """Doubts a turn once it has a reply. One that has none fails instead."""
        turn, trouble = self._turn, self._trouble
        if turn and trouble and self._audio_dropped_ms is not None and not (self.waiting or self._doubted):
            self._doubted = True
            self._sink(Doubt(at_ms=turn.onset_ms, until_ms=turn.end_ms, reason=trouble.sentence))
