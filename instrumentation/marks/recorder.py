"""Writing the life of one attempt at a reply as marks."""

import secrets
from collections import Counter, defaultdict

from turnscope.core.secrets import hide_keys
from turnscope.instrumentation.marks.kinds import (
    Done,
    Mark,
    MarkSink,
    OperationEnd,
    OperationStart,
    Pause,
    Resume,
    SoundEnd,
)

# A shorter gap is within a phrase.
MIN_SILENCE_MS = 300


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
        self._silences: list[tuple[float, float]] = []
        self._sounded_until_ms: float | None = None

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
        if isinstance(mark, SoundEnd) and self._sounded_until_ms is not None:
            mark = mark.replace(silences=self._silences)
        running = self._running[mark.service]
        if operation is None and not running:
            self._stamp(mark)
            return
        operation = running[0] if operation is None else operation
        running.remove(operation)
        self._stamp(mark, operation=operation)

    def sounded(self, start_ms: float, end_ms: float) -> None:
        """Notes a stretch in which the reply was audible. The gaps between those go into its `SoundEnd`."""
        until_ms = start_ms if self._sounded_until_ms is None else self._sounded_until_ms
        if start_ms - until_ms >= MIN_SILENCE_MS:
            self._silences.append((until_ms, start_ms))
        self._sounded_until_ms = max(until_ms, end_ms)

    def paused(self, start_ms: float, end_ms: float) -> None:
        self.write(Pause(at_ms=start_ms))
        self.write(Resume(at_ms=end_ms))

    def _stamp(self, mark: Mark, **ids: int) -> None:
        # A model may repeat a key that a tool gave it.
        said = {name: hide_keys(text) for name in ("text", "spoken") if (text := getattr(mark, name, None))}
        own = {"attempt": self.number, "request_id": self._request_id, **ids, **said}
        self._sink(mark.model_copy(update=own))
