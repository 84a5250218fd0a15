"""Worker processes that leave Ctrl-C to their parent, and do not outlive it."""

import multiprocessing
import os
import threading

from pebble import ProcessPool


def worker_pool(size: int) -> ProcessPool:
    """A worker that dies fails only its own task, with ProcessExpired. End it with `stop` and `join`."""
    return ProcessPool(size, initializer=_follow_parent, context=multiprocessing.get_context("spawn"))


def _follow_parent() -> None:
    """pebble's workers notice a killed parent only between tasks, and a call left running runs up a bill."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
