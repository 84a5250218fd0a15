"""A real Ray cluster on loopback, which contacts no other address."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.servers import free_port
from tests.support import wait_until

RAY = Path(sys.executable).with_name("ray")


def kill_node(node):
    """With all that it started. `ray stop` would end every Ray process on the machine."""
    with suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(node.pid).children(recursive=True), psutil.Process(node.pid)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
    node.wait()


@contextmanager
def ray_cluster(count):
    with ExitStack() as closing:
        # Short, since Ray's socket paths have a limit.
        home = Path(
            closing.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        )
        # Without this file, Ray 2.61 asks the clouds' metadata addresses where it is, even with usage
        # statistics off.
        (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        variables = {
            "HOME": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        shared = {"RAY_TMPDIR": str(home), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        variables |= shared | {"PYTHONUNBUFFERED": "1"}
        # It would also report that reporting is off. This is no address, so nothing is sent.
        variables["RAY_USAGE_STATS_REPORT_URL"] = "none:"
        port, nodes = free_port(), []
        head = ["--head", f"--port={port}", "--include-dashboard=false", "--no-monitor"]
        for number in range(count):
            role = [f"--address=127.0.0.1:{port}"] if number else head
            own = [
                "--node-ip-address=127.0.0.1",
                "--disable-usage-stats",
                "--num-cpus=1",
                "--object-store-memory=100000000",
            ]
            ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
            with (log := home / f"{number}.log").open("w") as out:
                node = subprocess.Popen(
                    [RAY, "start", *role, *own, *ports, "--block"],
                    env=os.environ | variables,
                    stdout=out,
                    stderr=out,
                )
            closing.callback(kill_node, node)
            wait_until(
                lambda node=node, log=log: node.poll() is not None or "runtime started" in log.read_text(),
                180,
            )
            assert node.poll() is None, log.read_text()
            nodes.append(node)
        yield SimpleNamespace(address=f"127.0.0.1:{port}", nodes=nodes, env=shared)
