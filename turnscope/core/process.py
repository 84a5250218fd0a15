"""Setting up a process that is all ours."""

import ctypes
import gc
import os
import signal
import sys
import time
from collections.abc import Callable

from loguru import logger

from turnscope.core import notices
from turnscope.core.secrets import hide

_COARSE_CLOCK_S = 0.005


def prepare_process() -> None:
    """Sets up logging and thread switching. It must come before Pipecat's import, which logs a banner."""
    level = os.environ.get("TURNSCOPE_LOG")
    logger.remove()
    logger.add(
        lambda message: print(hide(message), end="", file=sys.stderr),
        level=level or "ERROR",
        filter=lambda record: bool(level) or "pipecat_adapter" not in record["extra"],
        diagnose=False,
    )
    # By default another thread may hold the interpreter for 5 ms while an audio frame is due.
    sys.setswitchinterval(0.001)
    if sys.platform == "win32":
        # Without this, Windows wakes a sleeping thread only every 15.6 ms.
        ctypes.windll.winmm.timeBeginPeriod(1)
    if warning := coarse_clock_warning(time.get_clock_info("monotonic").resolution):
        notices.notify(warning)


def coarse_clock_warning(resolution_s: float) -> str | None:
    """For the clock that asyncio's timers read. On Windows before Python 3.13 it steps by 15.6 ms."""
    if resolution_s < _COARSE_CLOCK_S:
        return None
    return (
        f"This Python's timers step by {resolution_s * 1000:.1f} ms, so audio and simulated delays can be "
        "off by that much, and runs may be put in doubt. On Windows, use Python 3.13 or later."
    )


def on_stop_signals(handler: Callable[[int], None]) -> None:
    """Ctrl-C, SIGTERM, and a terminal that closes, unless nohup said to ignore that."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda received, _frame: handler(received))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def freeze_gc() -> None:
    """Keeps what is loaded so far out of garbage collection.

    A full collection over every imported module would stall a call for 100 ms or more.
    """
    gc.collect()
    gc.freeze()
