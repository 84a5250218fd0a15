"""How fast this machine was during a run, so that a busy machine is not taken for a slow agent."""

import threading
import time
from contextlib import suppress
from statistics import median

import numpy as np
import psutil

from turnscope.core.process import usable_cores
from turnscope.instrumentation.records.turn_record import Record

_EVERY_S = 0.4
# NumPy works through this many floats in about a millisecond, on one thread and without the GIL.
_FLOATS = 400_000
# Our own models slow the reference too, so it counts only while they rest, if they ever do.
_RESTING_CORES, _MIN_SAMPLES = 0.5, 3


class MachineSpeed(Record):
    # The median time of a fixed piece of arithmetic.
    reference_ms: float
    # How many cores other programs, or the host of a virtual machine, kept busy on average.
    others_cores: float
    cores: int

    @property
    def free_share(self) -> float:
        """Of the cores. Even on a full machine, a process gets some."""
        return max(1 - self.others_cores / self.cores, 0.1)


class MachineMeter:
    """Samples on a thread of its own, from when it is made until `finish`."""

    def __init__(self) -> None:
        self._stop = threading.Event()
        self._speed: MachineSpeed | None = None
        self._thread = threading.Thread(target=self._sample, name="turnscope-machine", daemon=True)
        self._thread.start()

    def finish(self) -> MachineSpeed | None:
        """It is None for a run too short to tell."""
        self._stop.set()
        self._thread.join()
        return self._speed

    def _sample(self) -> None:
        # With no file handle to spare, the speed stays unknown.
        with suppress(OSError):
            self._measure()

    def _measure(self) -> None:
        numbers = np.linspace(0, 1, _FLOATS, dtype=np.float32)
        results = np.empty_like(numbers)
        began_s, others_s, own_s = time.monotonic(), _others_cpu_s(), time.process_time()
        samples: list[tuple[float, bool]] = []
        while not self._stop.wait(_EVERY_S):
            resting = time.process_time() - own_s < _RESTING_CORES * _EVERY_S
            # The first pass wakes the core and fills its cache.
            np.exp(numbers, out=results)
            start_s = time.perf_counter()
            np.exp(numbers, out=results)
            samples.append((1000 * (time.perf_counter() - start_s), resting))
            own_s = time.process_time()
        rested = [ms for ms, resting in samples if resting]
        if len(samples) >= _MIN_SAMPLES:
            self._speed = MachineSpeed(
                reference_ms=round(median(rested if rested[_MIN_SAMPLES:] else [ms for ms, _ in samples]), 4),
                others_cores=round(max(_others_cpu_s() - others_s, 0) / (time.monotonic() - began_s), 3),
                cores=usable_cores(),
            )


def _others_cpu_s() -> float:
    """The machine's busy time, less that of this process and those that it started, such as a bot."""
    spent = psutil.cpu_times()._asdict()
    # Linux counts a guest's time under `user` too.
    busy_s: float = sum(
        s for name, s in spent.items() if name not in ("idle", "iowait", "guest", "guest_nice")
    )
    for process in (own := psutil.Process(), *own.children(recursive=True)):
        with suppress(psutil.Error):
            times = process.cpu_times()
            busy_s -= times.user + times.system + times.children_user + times.children_system
    return busy_s
