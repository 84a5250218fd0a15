"""`watch` with no call of its own: the bot runs as it would, and each call that it takes is recorded."""

import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

import typer

from turnscope.cli import console
from turnscope.cli.options import OutputFlags
from turnscope.cli.outputs import Outputs
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.results.manifest import Manifest
from turnscope.results.opening import open_calls
from turnscope.results.writer import discard
from turnscope.views.terminal import Terminal
from turnscope.watch.bot_process import BotProcess
from turnscope.watch.channel import TapServer
from turnscope.watch.recorder import CallRecorder, RecordingOptions, prices_in

_POLL_S = 0.2


def watch_bot(command: Sequence[str], settings: Settings, flags: OutputFlags) -> NoReturn:
    outputs = Outputs(flags, "watch", settings.budget, each_call_exports=True)
    folder, terminal, showing = outputs.make_folder(), Terminal(outputs.console), threading.Lock()

    def show(call: Path, record: TurnRecord) -> None:
        with showing:
            if not flags.as_json:
                terminal.turn(record, call.name)

    prices = prices_in(settings.model_dump())
    recording = RecordingOptions(
        folder.absolute(),
        flags.otlp,
        flags.zipkin,
        flags.trace_text,
        prices,
        show,
        metrics=outputs.outlets.metrics,
        jaeger_ui=flags.jaeger_ui,
    )
    taps = TapServer(partial(CallRecorder, recording), console.warn)
    try:
        bot = BotProcess(command, taps.address, keep_stdout_clear=flags.as_json)
    except InputError:
        taps.close()
        discard(folder)
        raise
    manifest = Manifest(**outputs.described({"command": "watch", "subject": "watched_bot", "settings": {}}))
    manifest.save(folder)
    _pass_signals_to(bot)
    console.progress(f"Watching. Each call is saved under {folder}. Ctrl-C stops the bot.")
    while bot.running:
        time.sleep(_POLL_S)
    taps.close()
    error, blame = None, "agent"
    if bot.status:
        error = f"The bot {bot.ending}" + (f": {taps.crashes[-1]}" if taps.crashes else "")
    elif taps.crashes:
        error = f"The bot crashed in a call: {taps.crashes[-1]}"
    elif taps.failures:
        error, blame = taps.failures[0], "machine"
    ending = {"status": "stopped", "error": error, "blame": blame} if error else {"status": "complete"}
    manifest.model_copy(update=ending).save(folder)
    calls = open_calls(folder)
    if not (calls.calls or taps.failures):
        console.warn("No call was seen. The bot must use Pipecat 1.x or LiveKit Agents, and be sent audio.")
    status = outputs.conclude(calls)
    if error:
        console.warn(f"{error}.", "Error")
    raise typer.Exit(bot.status or (2 if error else status))


def _pass_signals_to(bot: BotProcess) -> None:
    def pass_on(number: int, _frame: object) -> None:
        # A terminal sends Ctrl-C to the bot as well, and a second one would make it quit at once.
        if number != signal.SIGINT or not _owns_terminal():
            bot.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)


def _owns_terminal() -> bool:
    try:
        return sys.platform == "win32" or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False
