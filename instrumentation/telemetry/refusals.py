"""Why a collector did not take what was sent. The SDK's exporters say that only in their log."""

import logging
import re
import threading
from urllib.parse import urlsplit

from turnscope.core.secrets import brief
from turnscope.instrumentation.telemetry.destinations import Receiver

_GRPC_PORT = 4317
_NO_SUCH_SERVICE = r"\b(404|405|501|UNIMPLEMENTED)\b"
# A pattern in the cause, and the remedy. The first that matches counts.
_REMEDIES = (
    (
        r"\b(401|403|UNAUTHENTICATED|PERMISSION_DENIED)\b",
        "Check the key in OTEL_EXPORTER_OTLP_HEADERS",
    ),
    (_NO_SUCH_SERVICE, "Check the path: OTLP's ends in /v1/{signal}, and Jaeger before 1.35 needs --zipkin"),
    (r"\b(413|429|RESOURCE_EXHAUSTED)\b", "Raise the collector's limits"),
    (r"(?i)certificate|\bssl\b|\btls\b", "Check the scheme, and OTEL_EXPORTER_OTLP_CERTIFICATE"),
    (r"^(HTTP \d+|INVALID_ARGUMENT|INTERNAL)", "See its own log"),
    (r"(?i)BadStatusLine|reset|aborted|closed", "Check the protocol: gRPC is grpc://HOST:PORT, HTTP http://"),
    ("", "Check that it is running"),
)


class ExporterLog(logging.Handler):
    """Keeps the last cause that an exporter logged on each thread, since each collector has its own."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._causes: dict[int | None, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if status := re.search(r"code: (\d{3}), reason: (.*)", message):
            self._causes[record.thread] = f"HTTP {status[1]} {status[2]}"
        elif code := re.search(r"StatusCode\.(\w+).*?details: (.*)", message, re.IGNORECASE | re.DOTALL):
            self._causes[record.thread] = f"{code[1]}, {code[2]}"
        elif other := re.search(r"Transient error (.*) encountered|reason: (.*)", message, re.DOTALL):
            self._causes[record.thread] = shortened(other[1] or other[2])

    def cause(self, thread: int | None = None) -> str | None:
        return self._causes.get(thread or threading.get_ident())

    def forget(self) -> None:
        self._causes.pop(threading.get_ident(), None)


LOG = ExporterLog()


def listen_to_exporters() -> None:
    """With a handler of its own, their log no longer falls through to standard error."""
    logging.getLogger("opentelemetry.exporter").addHandler(LOG)


def shortened(error: object) -> str:
    """A connection's error, without the layers of the HTTP library around it."""
    found = re.search(r"(?i)connection refused|timed out|name or service not known", str(error))
    return found[0].lower() if found else str(error)


def lacks_service(cause: str | None) -> bool:
    return bool(re.search(_NO_SUCH_SERVICE, cause or ""))


def explained(receiver: Receiver, cause: str | None) -> str:
    """The cause and the remedy, to follow a colon."""
    cause = brief(cause or "it did not answer in time")
    remedy = next(remedy for pattern, remedy in _REMEDIES if re.search(pattern, cause))
    if receiver.protocol == "http" and urlsplit(receiver.url).port == _GRPC_PORT:
        remedy = f"Port {_GRPC_PORT} is usually gRPC's: use grpc://HOST:{_GRPC_PORT}, or HTTP's port 4318"
    return f"{cause}. {remedy.format(signal=receiver.signal)}."
