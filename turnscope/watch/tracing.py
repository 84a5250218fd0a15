"""Where a watched call's traces and metrics go."""

import json
import sys
from collections.abc import Sequence
from functools import cache
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from turnscope.core.errors import InputError
from turnscope.core.notices import notify
from turnscope.instrumentation.telemetry.export import Collector, open_collectors
from turnscope.instrumentation.telemetry.outlets import open_metrics

if TYPE_CHECKING:
    from turnscope.instrumentation.telemetry.metrics import TurnMetrics


class _ToBot(SpanExporter):
    """Sends a turn's spans back to the tap, which gives them to the bot's own tracer provider."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        rows = [
            {
                "name": span.name,
                "id": span.context.span_id,
                "parent": span.parent and span.parent.span_id,
                "attributes": dict(span.attributes or {}),
                "links": [[link.context.trace_id, link.context.span_id] for link in span.links],
                "kind": span.kind.value,
                "error": span.status.description,
                "start": span.start_time,
                "end": span.end_time,
            }
            for span in spans
            if span.context
        ]
        trace_id = spans[0].context.trace_id if spans[0].context else 0
        self._connection.send_bytes(json.dumps({"id": trace_id, "spans": rows}).encode())
        return SpanExportResult.SUCCESS


def collectors_for_call(
    otlp: str | None, zipkin: str | None, bots_tracer: Connection | None
) -> list[Collector]:
    """Those that are named, or else the bot's tracer provider, or else where the OTEL_* variables say."""
    if bots_tracer and not (otlp or zipkin):
        return [Collector(None, _ToBot(bots_tracer))]
    try:
        return open_collectors(otlp, zipkin)
    except InputError as error:
        print(f"Turnscope will send no traces. {error}", file=sys.stderr)
        return []


@cache
def metrics_for_observers(otlp: str | None) -> "TurnMetrics | None":
    """One for all the calls in a bot's process, so that its counts add up."""
    try:
        return open_metrics("watch", otlp, None, notify)
    except InputError as error:
        print(f"Turnscope will give no metrics. {error}", file=sys.stderr)
        return None
