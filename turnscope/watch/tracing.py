"""Where a watched call's traces go."""

import json
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from turnscope.core.errors import InputError
from turnscope.instrumentation.telemetry.export import Collector, open_collectors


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
        return open_collectors(otlp, zipkin, quiet=False)
    except InputError as error:
        print(f"Turnscope will send no traces. {error}", file=sys.stderr)
        return []
