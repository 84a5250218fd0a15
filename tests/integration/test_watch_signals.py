"""The bot runs under `watch` as it would without it."""

import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.running import QUESTION, TURNSCOPE, wait_until
from tests.support.servers import free_port

# It notes each signal for a second after the first, and then ends.
BOT = """
import os, signal, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda number, _: seen.append(signal.Signals(number).name))
open("environment", "w").write(" ".join(os.environ))
open("pid.draft", "w").write(str(os.getpid()))
os.rename("pid.draft", "pid")
while not seen:
    time.sleep(0.01)
time.sleep(1)
open("signals", "w").write(" ".join(seen))
"""
DIRECT = [sys.executable, "bot.py"]
IN_A_SHELL = ["sh", "-c", f"{shlex.join(DIRECT)}; true"]
CALL = ["--play", str(QUESTION.audio), "--call"]


@contextmanager
def watching(folder, command, flags=(), **options):
    (folder / "bot.py").write_text(BOT)
    given = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
    with subprocess.Popen(
        [TURNSCOPE, "watch", *flags, "--", *command], cwd=folder, env=given, **options
    ) as watch:
        try:
            wait_until((folder / "pid").exists)
            watch.bot, watch.given = psutil.Process(int((folder / "pid").read_text())), given
            yield watch
        finally:
            watch.kill()
            with suppress(psutil.Error, AttributeError):
                watch.bot.kill()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("command", "send", "number"),
    [
        (IN_A_SHELL, os.kill, signal.SIGTERM),
        (DIRECT, os.killpg, signal.SIGTERM),
        (DIRECT, os.kill, signal.SIGHUP),
    ],
    ids=["behind a shell", "to the group", "hang-up"],
)
def test_the_bot_gets_a_signal_once_and_none_of_our_tuning(tmp_path, command, send, number):
    with watching(tmp_path, command) as watch:
        send(watch.pid, number)
        assert (watch.wait(60), (tmp_path / "signals").read_text()) == (0, number.name)
    added = set((tmp_path / "environment").read_text().split()) - set(watch.given)
    assert added <= {"TURNSCOPE_WATCH", "PYTHONPATH", "PIPECAT_SETUP_FILES", "LC_CTYPE", "PWD", "OLDPWD"}


@pytest.mark.parametrize("reads_terminal", [True, False])
def test_ctrl_c_in_a_terminal_reaches_the_bot_once(tmp_path, reads_terminal):
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    stdin = terminal if reads_terminal else subprocess.DEVNULL
    with watching(tmp_path, DIRECT, stdin=stdin, preexec_fn=take_terminal) as watch:
        os.write(keyboard, b"\x03")
        assert (watch.wait(60), (tmp_path / "signals").read_text()) == (0, "SIGINT")
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_the_bot_never_outlives_watch_call(tmp_path, number):
    with watching(tmp_path, IN_A_SHELL, [*CALL, f"ws://127.0.0.1:{free_port()}"]) as watch:
        os.killpg(watch.pid, number)
        wait_until(lambda: has_ended(watch.bot), 30)
        assert not any(name.endswith("_THREADS") for name in (tmp_path / "environment").read_text().split())
