"""Why a collector did not take what was sent. The SDK's exporters give only success or failure."""

import http.client
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from turnscope.core import compat
from turnscope.core.phrases import counted
from turnscope.core.secrets import brief
from turnscope.instrumentation.telemetry.destinations import Receiver

_GRPC_PORT = 4317
_PLAIN_LOOPBACK = re.compile(r"http://(localhost|127\.0\.0\.1|\[::1\])[:/]")
_NO_LOG = logging.NullHandler()
# HTTP's statuses, and the names of gRPC's.
_NO_SUCH_SERVICE = (404, 405, 501, "UNIMPLEMENTED")
_NOT_RUNNING = "Check that it is running"
_REMEDIES = {
    (401, 403, "UNAUTHENTICATED", "PERMISSION_DENIED"): "Check the key in OTEL_EXPORTER_OTLP_HEADERS",
    _NO_SUCH_SERVICE: "Check the path: OTLP's ends in /v1/{signal}, and Jaeger before 1.35 needs --zipkin",
    (413, 429, "RESOURCE_EXHAUSTED"): "Raise the collector's limits",
    ("UNAVAILABLE", "DEADLINE_EXCEEDED"): _NOT_RUNNING,
}


@dataclass(frozen=True)
class Refusal:
    cause: str = "it did not answer in time"
    remedy: str = _NOT_RUNNING
    # The collector does not take this signal at all.
    lacks_service: bool = False


class RefusalWatch(requests.Session):
    """The session that an exporter posts through, and the cause of its last failure."""

    def __init__(self, receiver: Receiver) -> None:
        super().__init__()
        self.receiver = receiver
        # requests would send even what is meant for this machine through the environment's proxy.
        self.trust_env = not _PLAIN_LOOPBACK.match(receiver.url)
        # The latest. A success does not clear it, since what was refused stays lost.
        self.refusal = Refusal()

    def otlp_exporter(self) -> Any:
        """The SDK's own, which reads the variables for headers, compression and certificates."""
        # With a handler of its own, their log no longer falls through to standard error.
        logging.getLogger("opentelemetry.exporter").addHandler(_NO_LOG)
        receiver = self.receiver
        if receiver.protocol == "http":
            from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            kind: Any = OTLPMetricExporter if receiver.signal == "metrics" else OTLPSpanExporter
            return kind(endpoint=receiver.url, timeout=receiver.timeout_s, session=self)
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter, trace_exporter

        kind = (
            metric_exporter.OTLPMetricExporter
            if receiver.signal == "metrics"
            else trace_exporter.OTLPSpanExporter
        )
        exporter = kind(endpoint=receiver.url, timeout=receiver.timeout_s)
        compat.on_grpc_failure(
            exporter, lambda status, details: self._refused(status, f"{status}, {details}")
        )
        return exporter

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            reply = super().send(request, **options)
        except OSError as error:
            self.refusal = _unreachable(error)
            raise
        if not reply.ok:
            self._refused(reply.status_code, f"HTTP {reply.status_code} {reply.reason}")
        elif refusal := self._refused_in_body(reply):
            # An exporter reads only the status, and does not try again after this one.
            self.refusal, reply.status_code = refusal, http.client.BAD_REQUEST
        return reply

    def _refused_in_body(self, reply: requests.Response) -> Refusal | None:
        """Jaeger's pages answer any POST with 200, and so does a collector that drops some spans."""
        if reply.is_redirect:
            return None
        if reply.content.lstrip().startswith(b"<"):
            port = 9411 if self.receiver.protocol == "zipkin" else 4318
            remedy = f"Name the collector's own port, which is usually {port}, and not that of its pages"
            return Refusal("it answered with a web page, so it is no collector", remedy)
        if (self.receiver.signal, self.receiver.protocol) == ("traces", "http"):
            with suppress(DecodeError):
                partly = ExportTraceServiceResponse.FromString(reply.content).partial_success
                if partly.rejected_spans:
                    cause = f"it rejected {counted(partly.rejected_spans, 'span')} ({partly.error_message})"
                    return Refusal(cause.removesuffix(" ()"), "See its own log")
        return None

    def _refused(self, status: int | str, cause: str) -> None:
        remedy = next((one for statuses, one in _REMEDIES.items() if status in statuses), "See its own log")
        self.refusal = Refusal(cause, remedy.format(signal=self.receiver.signal), status in _NO_SUCH_SERVICE)

    def explained(self) -> str:
        """The cause and the remedy, to follow a colon."""
        remedy = self.refusal.remedy
        if self.receiver.protocol == "http" and urlsplit(self.receiver.url).port == _GRPC_PORT:
            remedy = f"Port {_GRPC_PORT} is usually gRPC's: use grpc://HOST:{_GRPC_PORT}, or HTTP's port 4318"
        return f"{brief(self.refusal.cause)}. {remedy}."


def _unreachable(error: OSError) -> Refusal:
    if isinstance(error, requests.Timeout):
        return Refusal()
    root: BaseException = error
    while root.__context__:
        root = root.__context__
    cause = getattr(root, "strerror", None) or repr(root)
    if isinstance(error, requests.exceptions.SSLError) or not isinstance(error, requests.RequestException):
        # requests raises a plain OSError for a certificate's file that is missing.
        return Refusal(cause, "Check the scheme, and OTEL_EXPORTER_OTLP_CERTIFICATE")
    if isinstance(root, ConnectionResetError | http.client.HTTPException):
        return Refusal(cause, "Check the protocol: gRPC is grpc://HOST:PORT, HTTP http://")
    return Refusal(cause)
