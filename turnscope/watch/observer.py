"""The observer that users add to their own worker. On the bot's event loop it only queues what it sees."""

import asyncio
import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pipecat.observers.base_observer import BaseObserver, FramePushed

from turnscope.core.secrets import brief

if TYPE_CHECKING:
    from turnscope.instrumentation.records.turn_record import TurnRecord
    from turnscope.results.reader import Run

_WAKE_S = 0.5
_EXIT_S = 3.0
# Minutes of frames. If the thread is this far behind, measuring stops so that memory cannot run out.
_MAX_QUEUED = 100_000

_running: set["Observer"] = set()


class Observer(BaseObserver):
    """Measures the call of one Pipecat `PipelineWorker`. Give each worker its own.

    The call becomes a run folder, `call-N` under `out`. Its traces go to `otlp`, `zipkin` or the collector
    that the OTEL_* variables name, or else to the process's own tracer provider. `prices` takes settings
    such as `llm.price_per_million_input`. `on_turn` is called on a thread, a few seconds after each reply.
    If anything goes wrong it says so once on stderr and stops measuring, and the bot goes on.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] = "runs",
        *,
        otlp: str | None = None,
        zipkin: str | None = None,
        trace_text: bool = False,
        prices: Mapping[str, float] | None = None,
        on_turn: Callable[["TurnRecord"], None] | None = None,
    ) -> None:
        super().__init__(observe_every_push=False)
        self._options = (Path(out).absolute(), otlp, zipkin, trace_text, dict(prices or {}), on_turn)
        self._queue: deque[FramePushed] = deque()
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None
        self._run: Run | None = None

    async def on_push_frame(self, data: FramePushed) -> None:
        if self._ended.is_set():
            return
        try:
            if self._thread is None:
                self._begin(data)
            self._queue.append(data)
        except Exception as error:
            self._give_up(error)

    async def cleanup(self) -> None:
        self._ended.set()
        await super().cleanup()  # type: ignore[no-untyped-call]

    async def result(self) -> "Run | None":
        """Await it once the worker has finished. It is None if the call had no audio, or measuring failed."""
        self._ended.set()
        if self._thread:
            await asyncio.to_thread(self._thread.join)
        return self._run

    def _begin(self, first: FramePushed) -> None:
        clock = first.source.get_clock()
        epoch_ns = time.time_ns() - clock.get_time()
        self._thread = threading.Thread(
            target=self._work, args=(clock.get_time, epoch_ns), name="turnscope-watch", daemon=True
        )
        _running.add(self)
        self._thread.start()

    def _work(self, pipeline_ns: Callable[[], int], epoch_ns: int) -> None:
        try:
            # Here, so that the bot's loop does not wait for the import.
            from turnscope.watch.recorder import Recorder

            recorder = Recorder(epoch_ns, *self._options)
            try:
                while not self._ended.wait(_WAKE_S):
                    if len(self._queue) > _MAX_QUEUED:
                        raise RuntimeError("the machine is too busy to keep up")
                    recorder.advance(self._take(), pipeline_ns() / 1e6)
                recorder.advance(self._take(), None)
            finally:
                self._run = recorder.finish()
        except Exception as error:
            self._give_up(error)
        finally:
            _running.discard(self)

    def _take(self) -> list[FramePushed]:
        return [self._queue.popleft() for _ in range(len(self._queue))]

    def _give_up(self, error: Exception) -> None:
        self._ended.set()
        self._queue.clear()
        print(
            f"Turnscope has stopped measuring this call: {brief(error) or type(error).__name__}.",
            file=sys.stderr,
        )


@atexit.register
def _finish_all() -> None:
    deadline = time.monotonic() + _EXIT_S
    observers = list(_running)
    for observer in observers:
        observer._ended.set()
    for observer in observers:
        if observer._thread:
            observer._thread.join(max(deadline - time.monotonic(), 0))
