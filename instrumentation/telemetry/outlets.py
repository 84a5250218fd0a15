"""Everywhere that a finished turn goes besides its run folder: collectors of traces, and metrics."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.telemetry.destinations import metric_receiver, prometheus_address
from turnscope.instrumentation.telemetry.export import Collector, resource_attributes
from turnscope.instrumentation.telemetry.spans import Trace

if TYPE_CHECKING:
    from turnscope.instrumentation.telemetry.metrics import TurnMetrics


@dataclass(frozen=True)
class Outlets:
    collectors: Sequence[Collector] = ()
    metrics: "TurnMetrics | None" = None

    def offer(self, trace: Trace, turn: TurnRecord | None = None) -> None:
        for collector in self.collectors:
            collector.offer(trace)
        if self.metrics and turn:
            self.metrics.add(turn)

    def finish(self, wait_s: float, patient: bool = True) -> tuple[list[str], str | None]:
        """Gives a warning for each collector that lacks traces, and one for the metrics.

        If `patient`, a collector has `wait_s` for each request, and otherwise for all.
        """
        deadline = time.monotonic() + wait_s
        if self.metrics:
            self.metrics.flush()
        for collector in self.collectors:
            collector.finish(deadline, wait_s if patient else 0)
        lost = [warning for collector in self.collectors if (warning := collector.shortfall())]
        return lost, self.metrics.wait(deadline) if self.metrics else None


NO_OUTLETS = Outlets()


def open_metrics(
    command: str, otlp: str | None, port: int | None, warn: Callable[[str], None] | None = None
) -> "TurnMetrics | None":
    receiver = metric_receiver(otlp)
    # A watched bot reads the same variables, and must find its own port free.
    scrape_at = None if command == "watch" and port is None else prometheus_address(port)
    if not (receiver or scrape_at):
        return None
    from turnscope.instrumentation.telemetry.metrics import TurnMetrics

    return TurnMetrics(command, resource_attributes(), receiver, scrape_at, warn)
