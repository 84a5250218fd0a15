"""Real receivers on loopback: rotel, which is an OTLP collector, and Prometheus."""

import shutil
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from tests.support.bots import is_listening
from tests.support.jaeger import fetch
from tests.support.running import ROOT, need, wait_until
from tests.support.servers import free_port
from turnscope.instrumentation.telemetry.metrics import TurnMetrics


def metric_points(records):
    """The data points of each metric that these records make, by its name."""
    reader = InMemoryMetricReader()
    metrics = TurnMetrics("replay", {}, None, None, reader=reader)
    for record in records:
        metrics.add(record)
    found = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    return {metric.name: metric.data.data_points for metric in found}


@contextmanager
def _running(command, log):
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def running_rotel(folder):
    """It logs all that it has decoded, which `received` gives."""
    need(found := find_spec("rotel"), "rotel is not installed; the dev extra has it for Linux")
    http, grpc, log = free_port(), free_port(), folder / "rotel.log"
    command = [Path(found.origin).with_name("rotel-agent"), "start", "--exporter", "blackhole"]
    command += ["--otlp-http-endpoint", f"127.0.0.1:{http}", "--otlp-grpc-endpoint", f"127.0.0.1:{grpc}"]
    command += ["--debug-log", "traces", "--debug-log", "metrics", "--debug-log-verbosity", "detailed"]
    with _running(command, log):
        wait_until(lambda: is_listening(http) and is_listening(grpc))
        yield SimpleNamespace(http=http, grpc=grpc, received=log.read_text)


@contextmanager
def running_prometheus(folder, scraped_port):
    """With the configuration that is shipped. It gives a function from a query to its results."""
    need(shutil.which("prometheus"), "prometheus is not on PATH")
    config = (ROOT / "monitoring/prometheus.yml").read_text()
    (folder / "prometheus.yml").write_text(config.replace("9464", str(scraped_port)).replace("5s", "200ms"))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]

    def query(expression):
        answer = fetch(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        return answer and {
            tuple(one["metric"].values()): float(one["value"][1]) for one in answer["data"]["result"]
        }

    with _running(["prometheus", *flags, f"--web.listen-address={address}"], folder / "prometheus.log"):
        yield query
