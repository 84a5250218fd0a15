"""A clock that jumps to the event loop's next timer, so that a simulated call takes no time and is exact.

It stands in for `time`'s monotonic clocks, on one thread: asyncio, Pipecat and Turnscope all read those.
Computing takes no time on it. It runs at the real pace whenever something outside the loop could act:
while the loop has a socket open, or waits for a thread. After its first socket, computing takes real time
too, since a server's own clock does not stop for it.
"""

import asyncio
import math
import selectors
import threading
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from turnscope.pipeline.model_scheduler import ModelScheduler

_real_ns = time.monotonic_ns


class _Clock:
    def __init__(self):
        self.users = 0
        self._patches = ExitStack()

    def install(self):
        self._thread = threading.current_thread()
        self._futures, self._schedulers = set(), set()
        self._stopped_ns, self._ahead_ns, self._has_peer = None, 0, False
        self._stop()
        for owner, name, stand_in in (
            (time, "monotonic", lambda _: self._now_ns() / 1e9),
            (time, "perf_counter", lambda _: self._now_ns() / 1e9),
            (time, "monotonic_ns", lambda _: self._now_ns()),
            (time, "perf_counter_ns", lambda _: self._now_ns()),
            (time, "sleep", self._sleep),
            (selectors.DefaultSelector, "select", self._select),
            (asyncio, "wrap_future", self._note_future),
            (asyncio.BaseEventLoop, "run_in_executor", self._note_future),
            (ModelScheduler, "_start_next", self._note_scheduler),
        ):
            self._replace(owner, name, stand_in)

    def remove(self):
        self._thread = None
        self._patches.close()

    def _replace(self, owner, name, stand_in):
        real = getattr(owner, name)

        def either(*arguments, **options):
            if threading.current_thread() is self._thread:
                return stand_in(real, *arguments, **options)
            return real(*arguments, **options)

        self._patches.enter_context(patch.object(owner, name, either))

    def _now_ns(self):
        return _real_ns() + self._ahead_ns if self._stopped_ns is None else self._stopped_ns

    def _stop(self):
        # Whole microseconds keep the rounding of asyncio's float seconds out of every figure.
        self._stopped_ns = -(-self._now_ns() // 1000) * 1000

    def _run(self):
        self._stopped_ns, self._ahead_ns = None, self._now_ns() - _real_ns()

    def _skip(self, seconds):
        self._stopped_ns += max(math.ceil(seconds * 1e6 - 0.01), 1) * 1000

    def _sleep(self, sleep, seconds):
        sleep(seconds)
        if self._stopped_ns is not None:
            self._skip(seconds)

    def _select(self, select, selector, timeout=None):
        self._futures = {future for future in self._futures if not future.done()}
        threads = self._futures or any(scheduler._running for scheduler in self._schedulers)
        # A loop always listens on one socket of its own, by which threads wake it.
        listening = len(selector.get_map()) > 1
        self._has_peer |= listening
        if threads or listening or timeout is None:
            self._run()
            return select(selector, timeout)
        self._stop()
        events = select(selector, 0)
        if timeout and not events:
            self._skip(timeout)
        if self._has_peer:
            self._run()
        return events

    def _note_future(self, make, *arguments, **options):
        self._run()
        self._futures.add(future := make(*arguments, **options))
        return future

    def _note_scheduler(self, start_next, scheduler):
        self._schedulers.add(scheduler)
        start_next(scheduler)


_clock = _Clock()


@contextmanager
def virtual_time():
    """For this thread, inside a running loop or around `asyncio.run`. Tasks that overlap share one clock."""
    if not _clock.users:
        _clock.install()
    _clock.users += 1
    try:
        yield
    finally:
        _clock.users -= 1
        if not _clock.users:
            _clock.remove()
