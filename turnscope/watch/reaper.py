"""Ends a bot and all that it started, once its own input closes: when `watch` asks, or when `watch` dies."""

import os
import signal
import sys
from contextlib import suppress

import psutil

_STOP_S = 5


def reap(pid: int) -> None:
    with suppress(psutil.Error):
        bot = psutil.Process(pid)
        sys.stdin.read()
        family = [bot, *bot.children(recursive=True)]
        bot.terminate()
        psutil.wait_procs([bot], _STOP_S)
        for process in family:
            with suppress(psutil.Error):
                process.kill()
    sys.stdin.read()
    if sys.platform != "win32":
        # Its group holds the children that it left behind when it ended.
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    reap(int(sys.argv[1]))
