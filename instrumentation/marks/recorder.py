"""Writing the life of one attempt at a reply as marks."""

import secrets
from collections import Counter, defaultdict

from turnscope.instrumentation.marks.kinds import (
    Audible,
    Cancel,
    Done,
    Mark,
    MarkSink,
    OperationEnd,
    OperationStart,
    OperationStatus,
    Pause,
    Resume,
    SoundEnd,
    SoundStart,
)


def new_request_id() -> str:
    """A new ID. It is random even in a seeded run, as two runs must not share a trace."""
    return secrets.token_hex(16)


class AttemptRecorder:
    """Stamps marks with their attempt, ties each operation's end to its start, and ends the attempt once."""

    def __init__(self, sink: MarkSink, number: int, request_id: str | None = None) -> None:
        self.number = number
        self._sink = sink
        self._request_id = request_id
        self._started: Counter[str] = Counter()
        self._running: defaultdict[str, list[int]] = defaultdict(list)
        self._closed = False

    def write(self, mark: Mark) -> None:
        if isinstance(mark, OperationStart):
            self.start(mark)
        elif isinstance(mark, OperationEnd):
            self.end(mark, mark.operation if mark.operation in self._running[mark.service] else None)
        elif not isinstance(mark, Done):
            self._stamp(mark)
        elif not self._closed:
            self._closed = True
            self._stamp(mark)

    def start(self, mark: OperationStart) -> int:
        """Gives the operation's ID."""
        operation = self._started[mark.service]
        self._started[mark.service] += 1
        self._running[mark.service].append(operation)
        self._stamp(mark, operation=operation)
        return operation

    def end(self, mark: OperationEnd, operation: int | None = None) -> None:
        """Ends `operation`, or else the oldest one of that service that is still running."""
        running = self._running[mark.service]
        if operation is None and not running:
            self._stamp(mark)
            return
        operation = running[0] if operation is None else operation
        running.remove(operation)
        self._stamp(mark, operation=operation)

    def sounded(self, at_ms: float) -> None:
        """Opens a reply that is known only by its audio, at its first audible sample."""
        self.start(SoundStart(at_ms=at_ms))
        self.write(Audible(at_ms=at_ms))

    def paused(self, start_ms: float, end_ms: float) -> None:
        self.write(Pause(at_ms=start_ms))
        self.write(Resume(at_ms=end_ms))

    def fell_silent(self, last_audible_ms: float, cancel_ms: float | None = None) -> None:
        """Closes a reply that is known only by its audio. It has a `cancel_ms` if the caller stopped it."""
        if cancel_ms is not None:
            self.write(Cancel(at_ms=cancel_ms))
        status: OperationStatus = "ok" if cancel_ms is None else "cancelled"
        self.end(SoundEnd(at_ms=last_audible_ms, status=status, last_audible_ms=last_audible_ms))
        self.write(Done(at_ms=last_audible_ms, status="played" if cancel_ms is None else "interrupted"))

    def _stamp(self, mark: Mark, **ids: int) -> None:
        self._sink(mark.model_copy(update={"attempt": self.number, "request_id": self._request_id, **ids}))
