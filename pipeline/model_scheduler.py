"""Running model work off the event loop, most urgent first, in steps that can be stopped."""

import asyncio
import contextlib
import heapq
import itertools
import os
import queue
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeVar

T = TypeVar("T")

# Enough that audio pacing always wins a core from a model.
_NICENESS = 10
# A step that cannot be stopped is left behind after this, so that a deadline and a fallback still work.
_STOP_WAIT_S = 1.0


class Priority(IntEnum):
    # Ahead of speech: whenever a transcript is wanted, the agent is silent or paused.
    TRANSCRIPT = 0
    SPEECH = 1
    DECISION = 2
    TOKEN = 3
    # Work from here on is optional, and is stopped as soon as anything above needs the cores.
    READ_AHEAD = 4
    PARTIAL = 5


class PreemptedError(Exception):
    """Optional work gave way to more urgent work."""


class CancelToken:
    """Tells work in a thread that its result is no longer wanted."""

    def __init__(self) -> None:
        self.is_set = False
        self._callback: Callable[[], None] | None = None

    def on_set(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        if self.is_set:
            callback()

    def set(self) -> None:
        self.is_set = True
        if self._callback:
            self._callback()

    def check(self) -> None:
        if self.is_set:
            raise PreemptedError


@dataclass(order=True)
class _ModelJob:
    priority: Priority
    order: int
    work: Callable[[], Any] = field(compare=False)
    cancel: CancelToken = field(compare=False)
    result: asyncio.Future[Any] = field(compare=False)


class ModelScheduler:
    """One thread that runs one job at a time. Models that share one never compete for cores."""

    def __init__(self) -> None:
        self._waiting: list[_ModelJob] = []
        self._running: _ModelJob | None = None
        self._order = itertools.count()
        self._handoff: queue.SimpleQueue[_ModelJob | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="turnscope-model", daemon=True).start()

    async def run(self, work: Callable[[], T], priority: Priority, cancel: CancelToken | None = None) -> T:
        """Runs `work` on the thread. With `cancel`, cancelling waits for it, so that its time is true."""
        loop = asyncio.get_running_loop()
        job = self._queue(work, priority, cancel or CancelToken())
        try:
            result: T = await job.result
        except asyncio.CancelledError:
            job.cancel.set()
            if cancel and self._running is job:
                job.result = loop.create_future()
                with contextlib.suppress(Exception):
                    await asyncio.wait_for(job.result, _STOP_WAIT_S)
            raise
        return result

    def run_later(self, work: Callable[[], object], priority: Priority) -> None:
        """Queues tidying up that nobody waits for, as the thread may be stuck."""
        self._queue(work, priority, CancelToken())

    def _queue(self, work: Callable[[], object], priority: Priority, cancel: CancelToken) -> _ModelJob:
        loop = asyncio.get_running_loop()
        job = _ModelJob(priority, next(self._order), work, cancel, loop.create_future())
        heapq.heappush(self._waiting, job)
        if self._running and priority < Priority.READ_AHEAD <= self._running.priority:
            self._running.cancel.set()
        # Not at once: a more urgent job that is made in this same pass of the loop should go first.
        loop.call_soon(self._start_next)
        return job

    async def stream(self, steps: Iterator[T], priority: Priority, cancel: CancelToken) -> AsyncGenerator[T]:
        """Run a generator a step at a time, so that more urgent work can come between its steps."""
        try:
            while (step := await self.run(lambda: next(steps, None), priority, cancel)) is not None:
                yield step
        finally:
            cancel.set()

    def close(self) -> None:
        self._handoff.put(None)

    def _start_next(self) -> None:
        while self._waiting and self._running is None:
            job = heapq.heappop(self._waiting)
            if not job.result.cancelled():
                self._running = job
                self._handoff.put(job)

    def _finish(self, job: _ModelJob, value: Any, error: Exception | None) -> None:
        self._running = None
        if not job.result.done():
            if error is None:
                job.result.set_result(value)
            else:
                job.result.set_exception(PreemptedError() if job.cancel.is_set else error)
        job.result.get_loop().call_soon(self._start_next)

    def _serve(self) -> None:
        if sys.platform == "linux":
            # Per thread on Linux, and inherited by the runtimes' pools when a model is loaded here.
            os.nice(_NICENESS)
        while (job := self._handoff.get()) is not None:
            value, error = None, None
            try:
                value = job.work()
            except Exception as caught:
                error = caught
            try:
                job.result.get_loop().call_soon_threadsafe(self._finish, job, value, error)
            except RuntimeError:  # The loop has closed.
                self._running = None
