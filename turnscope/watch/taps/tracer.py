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
    # LiveKit's `set_tracer_provider` keeps the provider to itself.
    livekits = getattr(sys.modules.get("livekit.agents.telemetry.traces"), "tracer", None)
    providers = (
        getattr(livekits, "_tracer_provider", None),
        sys.modules["opentelemetry.trace"].get_tracer_provider(),
    )
    return next((one for one in providers if isinstance(one, sdk.TracerProvider)), None)


def export_spans(message: bytes) -> None:
    """Gives a `Trace`, as JSON, to the provider's processors. A tracer would choose another trace ID."""
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

    provider, trace = bots_tracer_provider(), json.loads(message)

    def context(trace_id: str, span_id: str) -> SpanContext:
        return SpanContext(int(trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))

    own_id = trace["trace_id"]
    root = trace["spans"][0]["name"]
    if not (provider and provider.sampler.should_sample(None, int(own_id, 16), root).decision.is_sampled()):
        return
    for span in trace["spans"]:
        provider._active_span_processor.on_end(
            ReadableSpan(
                name=span["name"],
                context=context(own_id, span["span_id"]),
                parent=span["parent_id"] and context(own_id, span["parent_id"]),
                resource=provider.resource,
                attributes=span["attributes"],
                links=[Link(context(*span["previous_turn"]))] if span["previous_turn"] else [],
                kind=SpanKind.CLIENT if span["is_client"] else SpanKind.INTERNAL,
                status=Status(StatusCode.ERROR, span["error"]) if span["error"] else Status(),
                start_time=span["start_ns"],
                end_time=span["end_ns"],
                instrumentation_scope=InstrumentationScope("turnscope"),
            )
        )
