"""Handing our spans to the bot's own tracer provider, so that they go wherever its other spans do."""

import copy
import sys
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from turnscope.core import compat
from turnscope.core.errors import InputError
from turnscope.instrumentation.telemetry.export import Collector, open_collectors


class _ToProvider(SpanExporter):
    """Passes finished spans to the provider's own processors, under our request ID as the trace ID."""

    def __init__(self, provider: TracerProvider) -> None:
        self._provider = provider

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        root = spans[0]
        trace_id = root.context.trace_id if root.context else 0
        if self._provider.sampler.should_sample(None, trace_id, root.name).decision.is_sampled():
            for span in map(copy.copy, spans):
                compat.hand_to_provider(self._provider, span)
        return SpanExportResult.SUCCESS


def collectors_in_bot(otlp: str | None, zipkin: str | None) -> list[Collector]:
    provider = trace.get_tracer_provider()
    if isinstance(provider, TracerProvider) and not (otlp or zipkin):
        return [Collector(None, _ToProvider(provider))]
    try:
        return open_collectors(otlp, zipkin, quiet=False)
    except InputError as error:
        print(f"Turnscope will send no traces. {error}", file=sys.stderr)
        return []
