"""Where the calls run: processes on this machine, or actors on a Ray cluster."""

import asyncio
import logging
import math
import os
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any
from urllib.parse import urlsplit

from pebble import ProcessExpired

from turnscope.core.errors import InputError
from turnscope.core.process import usable_cores
from turnscope.core.secrets import brief
from turnscope.core.worker_pool import worker_pool
from turnscope.experiments.load.host import CallHost, LoadJob, call_local_host

CALLS_A_PROCESS = 16
_CORES_A_MODEL = 4
_REACH_S = 5


class LostError(Exception):
    """The worker has died, or stopped answering."""


class Worker(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.lost = False

    async def ask(self, method: str, *arguments: Any, timeout_s: float | None = None) -> Any:
        try:
            return await asyncio.wait_for(self._call(method, arguments), timeout_s)
        except (LostError, TimeoutError) as error:
            self.lost = True
            self.kill()
            raise LostError(
                f"{self.name} {'died' if isinstance(error, LostError) else 'stopped answering'}"
            ) from None

    @abstractmethod
    async def _call(self, method: str, arguments: tuple[Any, ...]) -> Any: ...

    @abstractmethod
    def kill(self) -> None: ...


class _Process(Worker):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._pool = worker_pool(1)

    async def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if not self._pool.active:
            raise LostError
        try:
            return await asyncio.wrap_future(self._pool.schedule(call_local_host, [method, *arguments]))
        except (BrokenExecutor, ProcessExpired):
            raise LostError from None

    def kill(self) -> None:
        self._pool.stop()
        self._pool.join()


class _Actor(Worker):
    def __init__(self, name: str, actor: Any) -> None:
        super().__init__(name)
        self._actor = actor

    async def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        from ray.exceptions import RayError, RayTaskError

        try:
            return await getattr(self._actor, method).remote(*arguments)
        except RayTaskError as error:
            raise InputError(f"On {self.name}: {brief(error.cause)}.") from None
        except RayError:
            raise LostError from None

    def kill(self) -> None:
        import ray

        ray.kill(self._actor)


def _wanted(job: LoadJob, max_calls: int, cores: int) -> int:
    """Local models keep several cores busy from one process, and each process would load them again."""
    if job.destination is None and any(one.provider == "local" for one in job.settings.services.values()):
        return max(cores // _CORES_A_MODEL, 1)
    return min(math.ceil(max_calls / CALLS_A_PROCESS), cores)


@contextmanager
def local_workers(job: LoadJob, max_calls: int, processes: int | None) -> Iterator[list[Worker]]:
    count = min(processes or _wanted(job, max_calls, usable_cores()), max_calls)
    with ExitStack() as closing:
        workers: list[Worker] = [_Process(f"process {number}") for number in range(1, count + 1)]
        for worker in workers:
            closing.callback(worker.kill)
        yield workers


@contextmanager
def ray_workers(job: LoadJob, max_calls: int, processes: int | None, address: str) -> Iterator[list[Worker]]:
    ray = join_cluster(address)
    try:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        cores = round(sum(node["Resources"]["CPU"] for node in nodes))
        count = min(processes or max(_wanted(job, max_calls, cores), len(nodes)), max_calls)
        # Ray would give an actor one thread, and hide the GPUs from one that has asked for none.
        variables = {"OPENBLAS_NUM_THREADS": "1", "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
        workers: list[Worker] = []
        for number in range(count):
            node = nodes[number % len(nodes)]["NodeID"]
            placed = NodeAffinitySchedulingStrategy(node, soft=False)
            actor = ray.remote(CallHost).options(
                num_cpus=0, scheduling_strategy=placed, runtime_env={"env_vars": variables}
            )
            workers.append(_Actor(f"worker {number + 1} on node {node[:8]}", actor.remote()))
        # Ray prints its own news of a lost node, which would spoil --json.
        with redirect_stdout(sys.stderr):
            yield workers
    finally:
        ray.shutdown()


def join_cluster(address: str) -> Any:
    if address == "local":
        raise InputError(
            "--ray takes the address of a running cluster. For this machine alone, leave it out."
        )
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if address != "auto":
            # Ray itself would try for many minutes.
            socket.create_connection((parts.hostname or "", parts.port or 0), _REACH_S).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address}: {error}. Give HOST:PORT, as `ray start --head` prints it."
        ) from None
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray 2.61 would upload the working folder, with its .env and its recordings.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    if parts.hostname in ("127.0.0.1", "localhost"):
        # Otherwise Ray puts this machine's outward address in the place of a loopback one.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray. Install it with: pip install 'ray>=2.61'") from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {brief(error)}.") from None
    if not ray.cluster_resources().get("CPU"):
        ray.shutdown()
        raise InputError(f"The Ray cluster at {address} has no node with a CPU. Start one.")
    return ray
