"""Watching this process's own timers, so that its delays are not charged to a server."""

import asyncio
import itertools
import time
from collections import deque

from turnscope.instrumentation.stats.health import DOUBTFUL_STALL_MS

_TICK_S = 0.01
# Ten minutes of ticks, so that memory does not grow with the duration.
_MAX_KEPT = 60_000


class LoopWatch:
    """Times are time.perf_counter() values."""

    def __init__(self) -> None:
        # Where the lateness of each tick goes, in ms.
        self.lags: list[float] = []
        self._due: float | None = None
        self._stalls: deque[tuple[float, float]] = deque(maxlen=_MAX_KEPT)

    async def run(self) -> None:
        for tick in itertools.count():
            self._due = due = time.perf_counter() + _TICK_S
            await asyncio.sleep(_TICK_S)
            now = time.perf_counter()
            lag_ms = (now - due) * 1000
            self.lags[tick % _MAX_KEPT : tick % _MAX_KEPT + 1] = [lag_ms]
            if lag_ms >= DOUBTFUL_STALL_MS:
                self._stalls.append((due, now))

    async def caught_up(self) -> None:
        """Waits until a stall that has just ended is on the books, with its end."""
        now = time.perf_counter()
        while self._due is None or self._due < now:
            await asyncio.sleep(0)

    def stall_ms_since(self, start: float) -> float | None:
        """The longest stall from `start` until now. It may be one that the timer has yet to wake from."""
        now = time.perf_counter()
        ended = itertools.takewhile(lambda stall: stall[1] > start, reversed(self._stalls))
        longest_ms = max((end - begin) * 1000 for begin, end in (*ended, (self._due or now, now)))
        return longest_ms if longest_ms >= DOUBTFUL_STALL_MS else None
