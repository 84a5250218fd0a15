"""A real Ray cluster on loopback, which contacts no other address."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.support.running import wait_until

# `ray start` swaps 127.0.0.1 for the machine's outward address, or else allows only one node.
START = """
import json, pathlib, sys, time
from ray.cluster_utils import Cluster
cluster = Cluster()
options = dict(node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
nodes = [cluster.add_node(num_cpus=1, object_store_memory=10**8, **options) for _ in range(int(sys.argv[1]))]
raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
pathlib.Path("draft").write_text(json.dumps({"address": cluster.address, "nodes": raylets}))
pathlib.Path("draft").rename("cluster.json")
time.sleep(3600)
"""


def kill_tree(pid):
    """`ray stop` would end every Ray process on the machine."""
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def ray_cluster(count):
    """Gives its address, each node's process ID, and the variables that a client needs."""
    # Short, since Ray's socket paths have a limit.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        shared = {"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        # Even with usage statistics off, Ray 2.61 asks the clouds' metadata addresses where it is unless
        # this file exists, and reports that they are off unless its report URL is no address.
        (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        private = {"HOME": folder, "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "none:"}
        variables = (
            os.environ
            | shared
            | private
            | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
        )
        with subprocess.Popen([sys.executable, "-c", START, str(count)], cwd=home, env=variables) as starter:
            try:
                wait_until(lambda: (home / "cluster.json").exists() or starter.poll() is not None, 180)
                yield SimpleNamespace(**json.loads((home / "cluster.json").read_text()), env=shared)
            finally:
                kill_tree(starter.pid)
