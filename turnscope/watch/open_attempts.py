"""The attempts at a reply that a watched bot has open, each in a named state, and how they move on."""

import itertools
from enum import Enum, auto

from turnscope.core.failure import Failure, Party
from turnscope.instrumentation.marks.kinds import MarkSink
from turnscope.watch.attempt import HeardTurn, WatchedAttempt
from turnscope.watch.taps.events import ServiceSeen

# Audio that was on its way to the transport can still sound this long after an interruption.
_STRAGGLE_MS = 200


class State(Enum):
    """Where an attempt stands. It moves only down this list, and each state holds at most one."""

    # The caller is silent, and no work has begun.
    WAITING = auto()
    # Work has begun, but the turn has not ended and nothing has sounded.
    SPECULATING = auto()
    REPLYING = auto()
    # The next reply has begun, and this one still sounds.
    FINISHING = auto()
    # It was interrupted, and the last of its audio may still sound.
    STRAGGLING = auto()


class OpenAttempts:
    def __init__(self, sink: MarkSink) -> None:
        # What STT has given that no attempt has yet.
        self.heard = HeardTurn()
        self.services: dict[str, ServiceSeen] = {}
        # Each service's last error, until that service gives something again.
        self.faults: dict[Party, Failure] = {}
        # The transport says that it is playing.
        self.speaking = False
        self._sink = sink
        self._numbers = itertools.count(1)
        self._attempts: dict[State, WatchedAttempt] = {}

    @property
    def waiting(self) -> WatchedAttempt | None:
        return self._attempts.get(State.WAITING)

    @property
    def reply(self) -> WatchedAttempt | None:
        """The attempt that new work belongs to."""
        return self.first(State.SPECULATING, State.REPLYING)

    @property
    def sounding(self) -> WatchedAttempt | None:
        """The attempt that the transport's audio belongs to."""
        return self.first(State.STRAGGLING, State.FINISHING, State.REPLYING)

    def first(self, *states: State) -> WatchedAttempt | None:
        return next(filter(None, map(self._attempts.get, states)), None)

    def new_attempt(self, at_ms: float, turn: HeardTurn | None = None) -> WatchedAttempt:
        return WatchedAttempt(next(self._numbers), self._sink, at_ms, turn or HeardTurn())

    def move(self, attempt: WatchedAttempt, state: State | None, at_ms: float) -> WatchedAttempt:
        """Any attempt that held `state` is over. With no state, the attempt leaves the tracker."""
        if state and (before := self._attempts.get(state)) and before is not attempt:
            if state is State.REPLYING and before.sound and self.speaking:
                self.move(before, State.FINISHING, at_ms)
            else:
                self._give_way(before, at_ms)
        self._attempts = {own: one for own, one in self._attempts.items() if one is not attempt}
        if state:
            self._attempts[state] = attempt
        if state is State.REPLYING and (attempt.turn.release or attempt.turn.silence_ms is not None):
            self._give_words(attempt, at_ms)
        return attempt

    def _give_way(self, attempt: WatchedAttempt, at_ms: float) -> None:
        self.close(attempt, at_ms, cut=not attempt.sound or attempt.work.owes_answer)

    def end_finishing(self, at_ms: float) -> None:
        if before := self._attempts.get(State.FINISHING):
            self._give_way(before, at_ms)

    def close(self, attempt: WatchedAttempt, at_ms: float, cut: bool) -> None:
        if attempt is self.waiting:
            self._give_words(attempt, at_ms)
        failure = attempt.failure(self.faults)
        self.move(attempt, None, at_ms)
        attempt.close(at_ms, cut and not (failure and not attempt.sound), failure)
        if failure and attempt.work.operations:
            self.faults.clear()

    def _give_words(self, attempt: WatchedAttempt, at_ms: float) -> None:
        turn, heard, self.heard = attempt.turn, self.heard, HeardTurn()
        turn.words += heard.words
        turn.words_ms = heard.words_ms or turn.words_ms or at_ms
        turn.streamed_s += heard.streamed_s
        turn.stt = self.services.get("stt")

    def drop_speculation(self, at_ms: float) -> None:
        """The turn goes on waiting, with all that was known of it."""
        if (early := self.reply) and early.speculative and not (early.sound or early.work.of("tool")):
            if not self.waiting and (early.turn.release or early.turn.silence_ms is not None):
                turn, early.turn = early.turn, HeardTurn()
                self.move(self.new_attempt(at_ms, turn), State.WAITING, at_ms)
            self.move(early, None, at_ms).close(at_ms, cut=True)

    def interrupt(self, at_ms: float) -> None:
        """Cuts the reply, if there is one. Pipecat interrupts whenever the caller starts."""
        if reply := self.first(State.FINISHING, State.REPLYING):
            if self.speaking or reply.busy(at_ms) or reply.work.owes_answer or reply.sound is None:
                self.move(reply, State.STRAGGLING, at_ms).active_ms = at_ms
            else:
                self.close(reply, at_ms, cut=False)
        else:
            self.drop_speculation(at_ms)
        if (cut := self._attempts.get(State.STRAGGLING)) and cut.sound:
            cut.sound.cut(at_ms)
        self.speaking = False

    def settle(self, now_ms: float) -> None:
        if (cut := self._attempts.get(State.STRAGGLING)) and now_ms > cut.active_ms + _STRAGGLE_MS:
            self.close(cut, cut.active_ms, cut=True)
