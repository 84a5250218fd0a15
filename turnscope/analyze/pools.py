"""Where a folder's calls are measured: processes on this machine, or tasks on a Ray cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, Protocol

from turnscope.analyze.job import MeasuredCall, RecordingJob, measure, measure_sent
from turnscope.core import compat
from turnscope.core.errors import InputError
from turnscope.core.secrets import brief

# Waits for a call, or for why it could not be measured.
Pending = Callable[[], MeasuredCall | str]
_CRASHED = "The process that was reading it died. The file may be damaged, or too large for the memory."


class CallPool(Protocol):
    # How many calls it can work on at once.
    size: int

    def submit(self, job: RecordingJob) -> Pending: ...

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._executor = _executor(size)

    def submit(self, job: RecordingJob) -> Pending:
        try:
            future = self._executor.submit(measure, job)
        except BrokenExecutor:
            self._executor = _executor(self.size)
            future = self._executor.submit(measure, job)

        def result() -> MeasuredCall | str:
            try:
                return future.result()
            except BrokenExecutor:
                return _measure_alone(job)

        return result

    def close(self) -> None:
        compat.kill_workers(self._executor)
        self._executor.shutdown(cancel_futures=True)


class RayPool:
    """Sends each file with its task, so the nodes need no shared disk. Ray retries a lost node's tasks."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self.size = round(ray.cluster_resources().get("CPU", 0))
        if not self.size:
            ray.shutdown()
            raise InputError("The Ray cluster has no node with a CPU. Start one.")
        self._task = ray.remote(measure_sent).options(num_cpus=1, scheduling_strategy="SPREAD")

    def submit(self, job: RecordingJob) -> Pending:
        try:
            reference = self._task.remote(job, {path: path.read_bytes() for path in job.files})
        except OSError as error:
            cause = f"Cannot read {error.filename}: {error.strerror}. Check its permissions."
            return lambda: cause

        def result() -> MeasuredCall | str:
            try:
                measured: MeasuredCall | str = self._ray.get(reference)
            except self._ray.exceptions.WorkerCrashedError:
                return _CRASHED
            except self._ray.exceptions.RayError as error:
                raise InputError(
                    f"The Ray cluster failed: {brief(getattr(error, 'cause', error))}. Check that every node "
                    "has this version of Turnscope, and run the command again to resume."
                ) from None
            return measured

        return result

    def close(self) -> None:
        self._ray.shutdown()


def _executor(size: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _prepare_worker)


def _measure_alone(job: RecordingJob) -> MeasuredCall | str:
    """A process that dies fails every call in its pool, so only a second try shows which was the cause."""
    with _executor(1) as executor:
        try:
            return executor.submit(measure, job).result()
        except BrokenExecutor:
            return _CRASHED


def _prepare_worker() -> None:
    """Ctrl-C is the parent's to handle, and a parent that is killed must leave no workers behind."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
