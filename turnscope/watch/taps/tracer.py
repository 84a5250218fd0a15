"""Handing our spans to the bot's own tracer provider, so that they go wherever its other spans do."""

import json
import os
import sys
from typing import Any


def bots_tracer_provider() -> Any:
    """None unless the bot has set up OpenTelemetry's SDK, and it is switched on."""
    sdk = sys.modules.get("opentelemetry.sdk.trace")
    if sdk is None or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    provider = sys.modules["opentelemetry.trace"].get_tracer_provider()
    return provider if isinstance(provider, sdk.TracerProvider) else None


def export_spans(message: bytes) -> None:
    """Gives a turn's spans to the provider's processors. A tracer would choose another trace ID."""
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

    provider, trace = bots_tracer_provider(), json.loads(message)

    def context(span_id: int) -> SpanContext:
        return SpanContext(trace["id"], span_id, False, TraceFlags(TraceFlags.SAMPLED))

    if not (provider and provider.sampler.should_sample(None, trace["id"], "turn").decision.is_sampled()):
        return
    for span in trace["spans"]:
        provider._active_span_processor.on_end(
            ReadableSpan(
                name=span["name"],
                context=context(span["id"]),
                parent=span["parent"] and context(span["parent"]),
                resource=provider.resource,
                attributes=span["attributes"],
                links=[Link(SpanContext(earlier, root, False)) for earlier, root in span["links"]],
                kind=SpanKind(span["kind"]),
                status=Status(StatusCode.ERROR, span["error"]) if span["error"] else Status(),
                start_time=span["start"],
                end_time=span["end"],
                instrumentation_scope=InstrumentationScope("turnscope"),
            )
        )
