"""Spans as Zipkin JSON, for Jaeger before 1.35. OpenTelemetry has deprecated its own exporter for it."""

import json

from turnscope.instrumentation.telemetry.spans import Json, Span, Trace


def to_zipkin(trace: Trace, span: Span) -> Json:
    tags = {**trace.resource, **span.attributes}
    if span.error:
        tags |= {"error": span.error, "otel.status_code": "ERROR"}
    start_us, end_us = ((ns + 500) // 1000 for ns in (span.start_ns, span.end_ns))
    return {
        "traceId": trace.trace_id,
        "id": span.span_id,
        **({"parentId": span.parent_id} if span.parent_id else {}),
        **({"kind": "CLIENT"} if span.is_client else {}),
        "name": span.name,
        "timestamp": start_us,
        "duration": end_us - start_us,
        "localEndpoint": {"serviceName": tags.pop("service.name", "")},
        "tags": {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in tags.items()
        },
    }
