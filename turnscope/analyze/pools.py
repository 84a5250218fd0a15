"""Where a folder's calls are measured: processes on this machine, or tasks on a Ray cluster."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, Protocol

from pebble import ProcessExpired

from turnscope.analyze.job import MeasuredCall, RecordingJob, measure, measure_sent
from turnscope.core.errors import InputError
from turnscope.core.secrets import brief
from turnscope.core.worker_pool import worker_pool

# Waits for a call, or for why it could not be measured.
Pending = Callable[[], MeasuredCall | str]
_CRASHED = "The process that was reading it died. The file may be damaged, or too large for the memory."
_BROKEN = "The worker processes were killed or could not start. Free some memory, and run it again to resume."


class CallPool(Protocol):
    # How many calls it can work on at once.
    size: int

    def submit(self, job: RecordingJob) -> Pending: ...

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = worker_pool(size)

    def submit(self, job: RecordingJob) -> Pending:
        if not self._pool.active:
            raise InputError(_BROKEN)
        future = self._pool.schedule(measure, [job])

        def result() -> MeasuredCall | str:
            try:
                return future.result()
            except ProcessExpired:
                return _CRASHED
            except BrokenExecutor:
                raise InputError(_BROKEN) from None

        return result

    def close(self) -> None:
        self._pool.stop()
        self._pool.join()


class RayPool:
    """Sends each file with its task, so the nodes need no shared disk. Ray retries a lost node's tasks."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self.size = round(ray.cluster_resources()["CPU"])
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
