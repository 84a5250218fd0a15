"""Spans as Zipkin JSON, for Jaeger before 1.35. OpenTelemetry has deprecated its own exporter for it."""

import json
from collections.abc import Sequence

import requests
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import SpanKind

from turnscope.instrumentation.telemetry.destinations import Receiver
from turnscope.instrumentation.telemetry.spans import Json


class ZipkinExporter(SpanExporter):
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._session = requests.Session()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Raises OSError with the cause."""
        body = [_encoded(span) for span in spans]
        reply = self._session.post(self._receiver.url, json=body, timeout=self._receiver.timeout_s)
        if not reply.ok:
            raise OSError(f"HTTP {reply.status_code} {reply.reason}")
        return SpanExportResult.SUCCESS


def _encoded(span: ReadableSpan) -> Json:
    assert span.context
    tags = {**span.resource.attributes, **(span.attributes or {})}
    if span.status.description:
        tags |= {"error": span.status.description, "otel.status_code": "ERROR"}
    start_us, end_us = (((ns or 0) + 500) // 1000 for ns in (span.start_time, span.end_time))
    return {
        "traceId": f"{span.context.trace_id:032x}",
        "id": f"{span.context.span_id:016x}",
        **({"parentId": f"{span.parent.span_id:016x}"} if span.parent else {}),
        **({"kind": "CLIENT"} if span.kind is SpanKind.CLIENT else {}),
        "name": span.name,
        "timestamp": start_us,
        "duration": end_us - start_us,
        "localEndpoint": {"serviceName": tags.pop("service.name", "")},
        "tags": {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in tags.items()
        },
    }
