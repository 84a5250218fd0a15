"""Sending traces to a collector, from a thread that can neither delay the call nor hold up the exit."""

import queue
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from turnscope.instrumentation.telemetry import names
from turnscope.instrumentation.telemetry.destinations import Receiver, trace_receivers
from turnscope.instrumentation.telemetry.refusals import LOG, explained, listen_to_exporters, shortened
from turnscope.instrumentation.telemetry.spans import Json
from turnscope.instrumentation.telemetry.zipkin import ZipkinExporter

_MAX_WAITING_TRACES = 1000
_TRACES_PER_REQUEST = 20
_JAEGER_UI_PORT = 16686


def resource_attributes() -> Json:
    """Ours, under what OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES say."""
    found = dict(Resource.create().attributes)
    if str(found.get("service.name")).startswith("unknown_service"):
        found["service.name"] = names.SERVICE
    return found


class Collector:
    def __init__(self, receiver: Receiver | None, exporter: SpanExporter) -> None:
        """With no `receiver`, the exporter belongs to someone else, who also does the sampling."""
        host = urlsplit(receiver.url).hostname if receiver else None
        self.name = receiver.name if receiver else "the tracer provider"
        self.jaeger_ui = host and f"http://{f'[{host}]' if ':' in host else host}:{_JAEGER_UI_PORT}"
        self.offered = self.delivered = self.unsampled = 0
        self._receiver = receiver
        self._exporter = exporter
        # The SDK's reading of OTEL_TRACES_SAMPLER.
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler if receiver else None
        self._cause: str | None = None
        self._queue: queue.Queue[Json | None] = queue.Queue()
        self._thread = threading.Thread(target=self._send_queued, name="turnscope-export", daemon=True)
        self._thread.start()

    def offer(self, trace: Json) -> None:
        trace_id = int(trace["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"], 16)
        if (
            self._sampler
            and not self._sampler.should_sample(None, trace_id, names.TURN).decision.is_sampled()
        ):
            self.unsampled += 1
            return
        self.offered += 1
        if self._queue.qsize() < _MAX_WAITING_TRACES:
            self._queue.put(trace)

    def send(self, traces: Sequence[Json]) -> bool:
        """Send now, and say whether the collector took them."""
        LOG.forget()
        try:
            result = self._exporter.export([span for trace in traces for span in sdk_spans(trace)])
        except OSError as error:
            self._cause = shortened(error)
            return False
        if result is not SpanExportResult.SUCCESS:
            self._cause = LOG.cause()
            return False
        self.delivered += len(traces)
        return True

    def send_all(self, traces: Iterable[Json]) -> bool:
        batch: list[Json] = []
        for trace in traces:
            batch.append(trace)
            if len(batch) == _TRACES_PER_REQUEST:
                if not self.send(batch):
                    return False
                batch = []
        return not batch or self.send(batch)

    def finish(self, deadline: float, more_s: float = 0) -> None:
        """Waits for what is queued until a time.monotonic() value, and `more_s` again while some arrive."""
        self._queue.put(None)
        delivered = self.delivered
        self._thread.join(max(0.0, deadline - time.monotonic()))
        while self._thread.is_alive() and self.delivered > delivered:
            delivered = self.delivered
            self._thread.join(more_s)

    @property
    def refusal(self) -> str:
        """Why traces did not arrive, and the remedy."""
        cause = self._cause or LOG.cause(self._thread.ident)
        return explained(self._receiver, cause) if self._receiver else ""

    def shortfall(self) -> str | None:
        """A bot that has exited takes its tracer provider with it, which is no fault."""
        missing = self.offered - self.delivered if self._receiver else 0
        return (
            f"{missing} of {self.offered} traces did not reach {self.name}: {self.refusal}"
            if missing
            else None
        )

    def _send_queued(self) -> None:
        # A bot's tracer provider is handed one trace at a time.
        most = _TRACES_PER_REQUEST if self._receiver else 1
        while True:
            batch = [self._queue.get()]
            while len(batch) < most and not self._queue.empty():
                batch.append(self._queue.get())
            if traces := [trace for trace in batch if trace]:
                self.send(traces)
            if None in batch:
                return


def open_collectors(otlp: str | None, zipkin: str | None) -> list[Collector]:
    """The flags' collectors, and those that the standard variables name."""
    listen_to_exporters()
    return [
        Collector(one, ZipkinExporter(one) if one.protocol == "zipkin" else one.otlp_exporter())
        for one in trace_receivers(otlp, zipkin)
    ]


def sdk_spans(trace: Json) -> Iterator[ReadableSpan]:
    def context(span: Json, key: str) -> SpanContext:
        return SpanContext(
            int(span["traceId"], 16), int(span[key], 16), False, TraceFlags(TraceFlags.SAMPLED)
        )

    for group in trace["resourceSpans"]:
        resource = Resource(_decode(group["resource"]["attributes"]))
        for scope in group["scopeSpans"]:
            for span in scope["spans"]:
                failure = span["status"].get("message")
                yield ReadableSpan(
                    name=span["name"],
                    context=context(span, "spanId"),
                    parent=context(span, "parentSpanId") if "parentSpanId" in span else None,
                    resource=resource,
                    attributes=_decode(span["attributes"]),
                    links=[
                        Link(context(one, "spanId"), _decode(one["attributes"]))
                        for one in span.get("links", ())
                    ],
                    kind=SpanKind(span["kind"] - 1),
                    status=Status(StatusCode.ERROR, failure) if failure else Status(),
                    start_time=int(span["startTimeUnixNano"]),
                    end_time=int(span["endTimeUnixNano"]),
                    instrumentation_scope=InstrumentationScope(scope["scope"]["name"]),
                )


def _decode(attributes: Iterable[Json]) -> dict[str, Any]:
    decoded = {}
    for attribute in attributes:
        ((kind, value),) = attribute["value"].items()
        decoded[attribute["key"]] = int(value) if kind == "intValue" else value
    return decoded
