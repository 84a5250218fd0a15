"""Sending traces to a Jaeger of our own."""

import time
from collections.abc import Iterable, Iterator

from turnscope.core.errors import InputError
from turnscope.instrumentation.telemetry.export import open_collector
from turnscope.instrumentation.telemetry.spans import Trace
from turnscope.jaeger.process import Jaeger
from turnscope.jaeger.query import Query

_STORE_S, _POLL_S = 30, 0.02


class Feeder:
    def __init__(self, jaeger: Jaeger, query: Query) -> None:
        self._jaeger, self._query = jaeger, query
        self._collector = open_collector(jaeger.receiver)

    def send(self, traces: Iterable[Trace]) -> list[str]:
        """Gives their IDs once Jaeger can show the last of them: it takes spans before it stores them."""
        sent: list[tuple[str, int]] = []

        def noted() -> Iterator[Trace]:
            for trace in traces:
                sent.append((trace.trace_id, len(trace.spans)))
                yield trace

        if not self._collector.send_all(noted()):
            self._jaeger.check_running()
            raise InputError(f"Jaeger did not take the traces: {self._collector.refusal}")
        deadline = time.monotonic() + _STORE_S
        while sent and self._query.spans_of(sent[-1][0]) < sent[-1][1]:
            self._jaeger.check_running()
            if time.monotonic() > deadline:
                raise InputError(f"Jaeger took the traces, but after {_STORE_S} s it lacks some. Try again.")
            time.sleep(_POLL_S)
        return [trace_id for trace_id, _ in sent]
