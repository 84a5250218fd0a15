"""A real Jaeger 1.x, with every one of its ports on loopback."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.request import urlopen

from tests.support.running import need, wait_until
from tests.support.servers import free_port

PORT_FLAGS = (
    "collector.zipkin.host-port",
    "query.http-server.host-port",
    "query.grpc-server.host-port",
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
)


def fetch(url):
    try:
        with urlopen(url, timeout=5) as response:
            return json.load(response)
    except OSError:
        return None


@contextmanager
def running_jaeger():
    need(
        shutil.which("jaeger-all-in-one"), "jaeger-all-in-one is not on PATH; see docs/traces-and-metrics.md"
    )
    addresses = {flag: f"127.0.0.1:{free_port()}" for flag in PORT_FLAGS}
    flags = [f"--{flag}={address}" for flag, address in addresses.items()]
    with subprocess.Popen(["jaeger-all-in-one", *flags], stderr=subprocess.DEVNULL) as process:
        try:
            zipkin, ui = (f"http://{addresses[flag]}" for flag in PORT_FLAGS[:2])
            wait_until(lambda: fetch(f"{ui}/api/services"))
            yield SimpleNamespace(zipkin=zipkin, ui=ui)
        finally:
            process.kill()
