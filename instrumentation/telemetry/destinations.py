"""Where traces and metrics go, from the flags and OpenTelemetry's standard variables."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal
from urllib.parse import unquote, urlsplit

from turnscope.core.errors import InputError
from turnscope.core.notices import notify
from turnscope.core.secrets import public_url, remember_header, remember_url

Signal = Literal["traces", "metrics"]
_TIMEOUT_S = 5.0
# The standard's timeout is in ms, but Python's SDK has read seconds. Nobody means under this many ms.
_LEAST_TIMEOUT_MS = 100
_GRPC_SCHEMES = {"grpc": "http", "grpcs": "https"}
_PROMETHEUS_PORT = 9464


@dataclass(frozen=True)
class Receiver:
    signal: Signal
    protocol: Literal["http", "grpc", "zipkin"]
    url: str
    timeout_s: float = _TIMEOUT_S
    # False where only a general address was given, whose collector may not take this signal.
    asked_for: bool = True

    @property
    def name(self) -> str:
        return public_url(self.url)


def trace_receivers(otlp: str | None, zipkin: str | None) -> list[Receiver]:
    if not zipkin and "zipkin" in _chosen("traces"):
        zipkin = os.environ.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT") or "http://localhost:9411"
    found = [_flagged("traces", otlp) if otlp else _from_variables("traces")]
    found.append(Receiver("traces", "zipkin", _url(zipkin, "/api/v2/spans")) if zipkin else None)
    return [receiver for receiver in found if receiver]


def metric_receiver(otlp: str | None) -> Receiver | None:
    if not otlp or os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"):
        return _from_variables("metrics")
    chosen = _chosen("metrics")
    return None if chosen and "otlp" not in chosen else _flagged("metrics", otlp)


def prometheus_address(port: int | None) -> tuple[str, int] | None:
    if port is None and "prometheus" not in _chosen("metrics"):
        return None
    own_port = os.environ.get("OTEL_EXPORTER_PROMETHEUS_PORT") or str(_PROMETHEUS_PORT)
    if port is None and not (own_port.isdecimal() and int(own_port) < 2**16):
        raise InputError("OTEL_EXPORTER_PROMETHEUS_PORT is not a port. Give a number, such as 9464.")
    host = os.environ.get("OTEL_EXPORTER_PROMETHEUS_HOST") or "127.0.0.1"
    return host, int(own_port) if port is None else port


def _chosen(signal: Signal) -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return ["none"]
    return os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").lower().replace(",", " ").split()


def _variable(signal: Signal, name: str) -> str:
    own = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}")
    return (own or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def _flagged(signal: Signal, address: str) -> Receiver | None:
    """The flag's own scheme chooses the protocol, so it means the same on every machine."""
    scheme, _, rest = address.partition("://")
    asked_for = signal == "traces" or "otlp" in _chosen(signal)
    if scheme in _GRPC_SCHEMES:
        if not _has_grpc():
            raise InputError(
                "OTLP over gRPC needs an extra: pip install 'turnscope[grpc]'. Or use port 4318."
            )
        return _receiver(signal, "grpc", _url(f"{_GRPC_SCHEMES[scheme]}://{rest}"), asked_for)
    url = _url(address, "/v1/traces")
    if signal == "metrics" and not url.partition("?")[0].endswith("/v1/traces"):
        return None
    return _receiver(signal, "http", url.replace("/v1/traces", f"/v1/{signal}"), asked_for)


def _from_variables(signal: Signal) -> Receiver | None:
    """They are often set for a whole machine, so a value that cannot be used only costs a warning."""
    try:
        return _read_variables(signal)
    except InputError:
        notify("Nothing is exported, as the OTLP endpoint in the OTEL_* variables is not an HTTP URL.")
        return None


def _read_variables(signal: Signal) -> Receiver | None:
    chosen, address = _chosen(signal), _variable(signal, "ENDPOINT")
    if "otlp" not in chosen and (chosen or not address):
        return None
    own = bool(os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT"))
    protocol, asked_for = _variable(signal, "PROTOCOL"), own or bool(chosen) or signal == "traces"
    if protocol == "grpc" and not _has_grpc():
        notify(
            "Nothing is exported, as the OTEL_* variables ask for gRPC, which needs an extra: pip install "
            "'turnscope[grpc]'. To do without, set OTEL_TRACES_EXPORTER=none and OTEL_METRICS_EXPORTER=none."
        )
        return None
    if protocol == "grpc":
        # As the standard says, an address with no scheme is secure unless a variable says otherwise.
        plain = _variable(signal, "INSECURE").lower() == "true"
        address = address if plain or "://" in address or not address else f"https://{address}"
        return _receiver(signal, "grpc", _url(address or "http://localhost:4317"), asked_for)
    if protocol not in ("", "http/protobuf"):
        notify(f"The OTLP protocol {protocol} is not supported, so http/protobuf is sent in its place.")
    url = _url(address or "http://localhost:4318")
    return _receiver(signal, "http", url if own else f"{url}/v1/{signal}", asked_for)


def _receiver(signal: Signal, protocol: Literal["http", "grpc"], url: str, asked_for: bool) -> Receiver:
    for header in _variable(signal, "HEADERS").split(","):
        remember_header(unquote(header.partition("=")[2]))
    try:
        timeout = float(_variable(signal, "TIMEOUT") or _TIMEOUT_S)
    except ValueError:
        notify("OTEL_EXPORTER_OTLP_TIMEOUT is not a number of milliseconds, so it is ignored.")
        timeout = _TIMEOUT_S
    timeout_s = timeout / 1000 if timeout >= _LEAST_TIMEOUT_MS else timeout
    return Receiver(signal, protocol, url, timeout_s if timeout_s > 0 else _TIMEOUT_S, asked_for)


def _has_grpc() -> bool:
    return find_spec("opentelemetry.exporter.otlp.proto.grpc") is not None


def _url(address: str, default_path: str = "") -> str:
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            "A collector's address must be an HTTP URL, such as http://localhost:4318, "
            "or for --otlp one such as grpc://localhost:4317."
        )
    remember_url(parts.geturl())
    return parts._replace(path=parts.path.rstrip("/") or default_path).geturl()
