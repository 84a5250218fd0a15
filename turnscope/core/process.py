"""Setting up a process that is all ours."""

import gc
import os
import sys

from loguru import logger

from turnscope.core.secrets import hide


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


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def freeze_gc() -> None:
    """Keeps what is loaded so far out of garbage collection.

    A full collection over every imported module would stall a call for 100 ms or more.
    """
    gc.collect()
    gc.freeze()
