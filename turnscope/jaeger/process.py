"""Running Jaeger with every listener on loopback, so that it cannot outlive us."""

import ipaddress
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from turnscope.core.errors import InputError
from turnscope.core.secrets import brief
from turnscope.instrumentation.telemetry.destinations import Receiver
from turnscope.jaeger.program import Program
from turnscope.watch.reaper import start_reaper

_HOST = "127.0.0.1"
_START_S, _POLL_S, _SEND_S = 60, 0.05, 30
_MOST_TRACES = 100_000
# A span's row shows only its first tags, and Zipkin's format puts the resource's among them.
_FIRST_TAGS = [f"turnscope.{name}" for name in ("cause", "waits_for", "outcome", "blame", "answer_ms", "")]
# Jaeger reads its settings from the environment, where a user's could send the traces to a shared store.
_INHERITED = ("PATH", "HOME", "TMPDIR", "TEMP", "SYSTEMROOT")
# Jaeger 1 opens each of these on every interface unless it is given an address. We use none of them.
_UNUSED_LISTENERS = (
    "ADMIN_HTTP_HOST_PORT",
    "COLLECTOR_HTTP_SERVER_HOST_PORT",
    "COLLECTOR_OTLP_GRPC_HOST_PORT",
    "COLLECTOR_OTLP_HTTP_HOST_PORT",
    "HTTP_SERVER_HOST_PORT",
    "PROCESSOR_JAEGER_BINARY_SERVER_HOST_PORT",
    "PROCESSOR_JAEGER_COMPACT_SERVER_HOST_PORT",
    "PROCESSOR_ZIPKIN_COMPACT_SERVER_HOST_PORT",
    "QUERY_GRPC_SERVER_HOST_PORT",
)


class _Ports(NamedTuple):
    pages: int
    spans: int
    grpc: int


@dataclass(frozen=True)
class Jaeger:
    ui: str
    receiver: Receiver
    _process: "subprocess.Popen[bytes]"
    _log: IO[bytes]

    def check_running(self) -> None:
        if (status := self._process.poll()) is not None:
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(
                f"Jaeger ended with status {status}{f': {brief(said)}' if said else ''}. "
                "Start it again. If it ends again, put another release of Jaeger on the PATH."
            )


@contextmanager
def running(program: Program, port: int) -> Iterator[Jaeger]:
    """Its pages are on `port`, or on any that is free for 0."""
    ports = _free_ports(port)
    # Otherwise it traces its own queries, to a fixed port.
    variables = {"JAEGER_DISABLED": "true", "OTEL_TRACES_SAMPLER": "always_off"}
    variables |= {name: os.environ[name] for name in _INHERITED if name in os.environ}
    address = f"http://{_HOST}:{ports.spans}"
    receiver = (
        Receiver("traces", "zipkin", f"{address}/api/v2/spans", _SEND_S)
        if program.major == 1
        else Receiver("traces", "http", f"{address}/v1/traces", _SEND_S)
    )
    with tempfile.TemporaryFile("a+b") as log, tempfile.TemporaryDirectory(prefix="turnscope-") as folder:
        (ui_config := Path(folder, "ui.json")).write_text(json.dumps({"topTagPrefixes": _FIRST_TAGS}))
        arguments = _flags_for_2(ports) if program.major == 2 else []
        variables |= _variables_for_1(ports, ui_config) if program.major == 1 else {}
        try:
            process = subprocess.Popen(
                [program.path, *arguments],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"Cannot run {program.path}: {error.strerror}. Replace or remove it.") from error
        reaper = start_reaper(process.pid)
        try:
            jaeger = Jaeger(f"http://{_HOST}:{ports.pages}", receiver, process, log)
            _wait_until_listening(jaeger, process.pid, {ports.pages, ports.spans})
            yield jaeger
        finally:
            assert reaper.stdin
            reaper.stdin.close()
            process.wait()
            reaper.wait()


def _free_ports(pages: int) -> _Ports:
    with ExitStack() as held:
        try:
            sockets = [held.enter_context(socket.create_server((_HOST, port))) for port in (pages, 0, 0)]
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {pages}: {os.strerror(error.errno or 0)}. Choose another --port. "
                "To send a run to a Jaeger that is running already, use turnscope export."
            ) from error
        return _Ports(*(one.getsockname()[1] for one in sockets))


def _variables_for_1(ports: _Ports, ui_config: Path) -> dict[str, str]:
    """Its flags differ between releases. It refuses a flag that it does not know, but not a variable."""
    return dict.fromkeys(_UNUSED_LISTENERS, f"{_HOST}:0") | {
        "QUERY_HTTP_SERVER_HOST_PORT": f"{_HOST}:{ports.pages}",
        "COLLECTOR_ZIPKIN_HOST_PORT": f"{_HOST}:{ports.spans}",
        # Its own agent connects to this one, so the number must be known.
        "COLLECTOR_GRPC_SERVER_HOST_PORT": f"{_HOST}:{ports.grpc}",
        # It says that it took a span, and then drops it if this queue is full. The default is 2,000.
        "COLLECTOR_QUEUE_SIZE": "1000000",
        "MEMORY_MAX_TRACES": str(_MOST_TRACES),
        "QUERY_UI_CONFIG": str(ui_config),
        "LOG_LEVEL": "error",
    }


def _flags_for_2(ports: _Ports) -> list[str]:
    """Its built-in configuration opens a dozen fixed ports, any of which may be taken."""
    pages, spans, grpc = ({"endpoint": f"{_HOST}:{port}"} for port in ports)
    config = {
        "extensions": {
            "jaeger_storage": {"backends": {"turns": {"memory": {"max_traces": _MOST_TRACES}}}},
            "jaeger_query": {"storage": {"traces": "turns"}, "http": pages, "grpc": grpc},
        },
        "receivers": {"otlp": {"protocols": {"http": spans}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "turns"}},
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "error"}},
        },
    }
    return [f"--config=yaml:{json.dumps(config)}"]


def _wait_until_listening(jaeger: Jaeger, pid: int, ports: set[int]) -> None:
    deadline = time.monotonic() + _START_S
    while True:
        jaeger.check_running()
        found = listeners(pid)
        for host, port in found:
            if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback:
                raise InputError(
                    f"Jaeger was stopped, as it listened beyond this machine, on {host} port {port}. "
                    "Put another release of Jaeger on the PATH."
                )
        if ports <= {port for _, port in found}:
            return
        if time.monotonic() > deadline:
            raise InputError(f"Jaeger did not listen within {_START_S} s. Put another release on the PATH.")
        time.sleep(_POLL_S)


def listeners(pid: int) -> set[tuple[str, int]]:
    """Its own and its children's, since what is on the PATH may be a launcher."""
    found = set()
    with suppress(psutil.Error):
        own = psutil.Process(pid)
        for process in (own, *own.children(recursive=True)):
            for one in process.net_connections("inet"):
                if one.status == psutil.CONN_LISTEN or (one.type == socket.SOCK_DGRAM and not one.raddr):
                    found.add((one.laddr.ip, one.laddr.port))
    return found
