"""Sending traces to a collector, from a thread that can neither delay the call nor hold up the exit."""

import logging
import os
import queue
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from turnscope.core.errors import InputError
from turnscope.core.secrets import public_url
from turnscope.instrumentation.telemetry import names
from turnscope.instrumentation.telemetry.spans import Json

_MAX_WAITING_TRACES = 1000
_TRACES_PER_REQUEST = 20
_JAEGER_UI_PORT = 16686
_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def resource_attributes() -> Json:
    """Ours, under what OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES say."""
    found = dict(Resource.create().attributes)
    if str(found.get("service.name")).startswith("unknown_service"):
        found["service.name"] = names.SERVICE
    return found


class Collector:
    def __init__(self, url: str | None, exporter: SpanExporter) -> None:
        """With no `url`, the exporter belongs to someone else."""
        host = urlsplit(url or "").hostname
        self.name = public_url(url) if url else "the tracer provider"
        self.jaeger_ui = host and f"http://{f'[{host}]' if ':' in host else host}:{_JAEGER_UI_PORT}"
        self.offered = self.delivered = 0
        self._exporter = exporter
        self._queue: queue.Queue[Json | None] = queue.Queue()
        self._thread = threading.Thread(target=self._send_queued, name="turnscope-export", daemon=True)
        self._thread.start()

    def offer(self, trace: Json) -> None:
        self.offered += 1
        if self._queue.qsize() < _MAX_WAITING_TRACES:
            self._queue.put(trace)

    def send(self, traces: Sequence[Json]) -> bool:
        """Send now, and say whether the collector took them."""
        try:
            result = self._exporter.export([span for trace in traces for span in sdk_spans(trace)])
        except OSError:  # The Zipkin exporter lets connection errors through.
            return False
        if result is SpanExportResult.SUCCESS:
            self.delivered += len(traces)
        return result is SpanExportResult.SUCCESS

    def send_all(self, traces: Iterable[Json]) -> bool:
        batch: list[Json] = []
        for trace in traces:
            batch.append(trace)
            if len(batch) == _TRACES_PER_REQUEST:
                if not self.send(batch):
                    return False
                batch = []
        return not batch or self.send(batch)

    def finish(self, deadline: float) -> None:
        """Wait for what is queued until `deadline`, a time.monotonic() value."""
        self._queue.put(None)
        self._thread.join(max(0.0, deadline - time.monotonic()))

    def _send_queued(self) -> None:
        while (trace := self._queue.get()) is not None:
            self.send([trace])


def open_collectors(
    otlp: str | None, zipkin: str | None, timeout_s: float = 5.0, quiet: bool = True
) -> list[Collector]:
    """The flags' collectors, and those that the standard variables name."""
    if quiet:
        # The exporters log each retry. We count deliveries and warn once.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
    env = os.environ
    chosen = [name.strip() for name in env.get("OTEL_TRACES_EXPORTER", "").lower().split(",") if name.strip()]
    enabled = env.get("OTEL_SDK_DISABLED", "").lower() != "true"
    from_env = next((env[name] for name in _ENDPOINT_VARIABLES if env.get(name)), None)
    if any(env.get(name) for name in ("OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT")):
        otlp_timeout_s = None
    else:
        otlp_timeout_s = timeout_s
    collectors = []
    if otlp:
        url = _endpoint(otlp, "/v1/traces")
        collectors.append(Collector(url, _otlp_exporter(url, otlp_timeout_s)))
    elif enabled and ("otlp" in chosen or (from_env and not chosen)):
        protocol = env.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or env.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol == "grpc":
            raise InputError(
                "OTEL_EXPORTER_OTLP_PROTOCOL is grpc, but Turnscope sends OTLP over HTTP. "
                "Pass --otlp with the collector's HTTP address, usually port 4318."
            )
        url = _endpoint(from_env or "http://localhost:4318", "")
        collectors.append(Collector(url, _otlp_exporter(None, otlp_timeout_s)))
    if not zipkin and enabled and "zipkin" in chosen:
        zipkin = env.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT") or "http://localhost:9411"
    if zipkin:
        from opentelemetry.exporter.zipkin.json import ZipkinExporter

        url = _endpoint(zipkin, "/api/v2/spans")
        collectors.append(Collector(url, ZipkinExporter(endpoint=url, timeout=round(timeout_s))))
    return collectors


def _otlp_exporter(url: str | None, timeout_s: float | None) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter(endpoint=url, timeout=timeout_s)


def _endpoint(url: str, default_path: str) -> str:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError("A collector's address must be an HTTP URL, such as http://localhost:4318.")
    return parts._replace(path=parts.path.rstrip("/") or default_path).geturl()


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
