"""Ends a program and all that it started, once its own input closes: when we ask, or when we die."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_STOP_S = 5


def start_reaper(pid: int) -> "subprocess.Popen[bytes]":
    """For a program that leads a session of its own. Closing the reaper's input ends that program."""
    command = [sys.executable, "-P", "-m", "turnscope.watch.reaper", str(pid)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)


def reap(pid: int) -> None:
    with suppress(psutil.Error):
        program = psutil.Process(pid)
        sys.stdin.read()
        family = [program, *program.children(recursive=True)]
        program.terminate()
        psutil.wait_procs([program], _STOP_S)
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
