"""The observer that users add to their own worker: the Pipecat tap and the recorder, in one process."""

import asyncio
import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnscope.core.secrets import brief
from turnscope.watch import RECORD_LIMIT_MB
from turnscope.watch.taps.pipecat import PipecatObserver

if TYPE_CHECKING:
    from turnscope.instrumentation.records.turn_record import TurnRecord
    from turnscope.results.reader import Run


class Observer(PipecatObserver):
    """Measures the calls of one Pipecat `PipelineWorker`. Give each worker its own.

    Each call becomes a run folder, `call-N` under `out`. It holds timings alone, unless `record` asks for the
    audio and the words, of which `out` takes up to `record_limit_mb`. Traces go to `otlp`, `zipkin` or the
    collector that the OTEL_* variables name, or else to the process's own tracer provider. `prices` takes
    settings such as `llm.price_per_million_input`. `on_turn` is called on a thread, a few seconds after each
    reply. If anything goes wrong it says so once on stderr and stops measuring, and the bot goes on.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] = "runs",
        *,
        record: bool = False,
        record_limit_mb: float = RECORD_LIMIT_MB,
        otlp: str | None = None,
        zipkin: str | None = None,
        trace_text: bool = False,
        prices: Mapping[str, float] | None = None,
        on_turn: Callable[["TurnRecord"], None] | None = None,
    ) -> None:
        super().__init__(self._start_recorder)
        self._options: dict[str, Any] = {
            "parent": Path(out).absolute(),
            "record_mb": record_limit_mb if record else None,
            "otlp": otlp,
            "zipkin": zipkin,
            "trace_text": trace_text,
            "prices": dict(prices or {}),
            "on_turn": lambda _, record: on_turn and on_turn(record),
            "on_run": lambda run: setattr(self, "_run", run),
        }
        self._thread: threading.Thread | None = None
        self._run: Run | None = None

    async def result(self) -> "Run | None":
        """The last call, once the worker has finished. None if there was no audio, or measuring failed."""
        if self._link:
            await asyncio.to_thread(self._link.wait)
        if self._thread:
            await asyncio.to_thread(self._thread.join)
        return self._run

    def _start_recorder(self) -> Connection:
        taps, ours = Pipe()
        self._thread = threading.Thread(
            target=self._record, args=(ours,), name="turnscope-watch", daemon=True
        )
        self._thread.start()
        return taps

    def _record(self, connection: Connection) -> None:
        with connection:
            try:
                # Here, so that the bot's loop does not wait for the import.
                from turnscope.watch.channel import follow_worker
                from turnscope.watch.recorder import CallRecorder, RecordingOptions
                from turnscope.watch.tracing import metrics_for_observers

                options = RecordingOptions(
                    **self._options, metrics=metrics_for_observers(self._options["otlp"])
                )
                follow_worker(connection, partial(CallRecorder, options))
            except Exception as error:
                if self._link:
                    self._link.fail(brief(error) or type(error).__name__)
