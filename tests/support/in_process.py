"""Running a command in this process, and undoing what it does to a process that it takes for its own."""

import asyncio
import gc
import io
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

from loguru import logger

from tests.support.virtual_time import virtual_time
from turnscope.cli.main import main
from turnscope.core import environment, notices, secrets

LOGGED_ERRORS = []


def log_errors_only():
    """To LOGGED_ERRORS. What a vendor's service logs is left out, since that becomes a turn's failure."""
    logger.remove()
    logger.add(
        LOGGED_ERRORS.append, level="ERROR", filter=lambda record: "pipecat_adapter" not in record["extra"]
    )


@contextmanager
def frozen_heap():
    """A full collection of all that earlier tests imported would stall the call, and cost it a turn."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def run_in_process(arguments, cwd=None):
    """Gives what `subprocess.run` would. An exception that would print a traceback is raised."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        _as_a_new_process(cwd),
        patch.multiple(sys, argv=["turnscope", *arguments], stdout=out, stderr=err),
        frozen_heap(),
        virtual_time(),
    ):
        try:
            main()
            status = 0
        except SystemExit as ending:
            status = ending.code or 0
    # As in text mode, line ends are translated.
    texts = (io.StringIO(stream.buffer.getvalue().decode(), None).read() for stream in (out, err))
    return subprocess.CompletedProcess(arguments, status, *texts)


@contextmanager
def _as_a_new_process(cwd):
    with ExitStack() as undo:
        for change in (
            patch.dict(os.environ),
            patch.object(os, "_exit", sys.exit),
            patch.object(sys, "path", list(sys.path)),
            patch.multiple(notices, _given=set(), _listeners=[]),
            patch.multiple(secrets, _known=set(), _of_variables=set()),
            patch.dict(environment._as_given),
        ):
            undo.enter_context(change)
        if cwd:
            undo.callback(_forget_modules_in, Path(cwd).resolve(), set(sys.modules))
            undo.enter_context(chdir(cwd))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            undo.callback(signal.signal, number, signal.getsignal(number))
        undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        undo.callback(gc.enable)
        undo.callback(log_errors_only)
        # An async test's loop stands still meanwhile, as it would for a subprocess.
        if loop := asyncio._get_running_loop():
            asyncio._set_running_loop(None)
            undo.callback(asyncio._set_running_loop, loop)
            undo.callback(asyncio.set_event_loop, loop)
        yield


def _forget_modules_in(folder, known):
    for name in set(sys.modules) - known:
        if Path(vars(sys.modules[name]).get("__file__") or "/").parent == folder:
            del sys.modules[name]
