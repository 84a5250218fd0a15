"""turnscope watch"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from turnscope.cli import options
from turnscope.core.errors import InputError
from turnscope.watch.taps import pipecat_hook

_POLL_S = 0.5


def watch(
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="What starts the bot: python bot.py")
    ],
    *,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A settings file, for its prices and budgets.")
    ] = None,
    output: options.OutputFlags,
) -> None:
    """Run your own Pipecat bot unchanged, and time each of its calls."""
    from turnscope.cli import console
    from turnscope.cli.outputs import Outputs
    from turnscope.cli.watched_calls import present_calls
    from turnscope.config.loading import load_settings
    from turnscope.core.tables import dotted
    from turnscope.results.manifest import MANIFEST
    from turnscope.results.reader import NewTurns, open_run
    from turnscope.views.terminal import Terminal

    settings = load_settings(config=config)
    outputs = Outputs(output, settings.budget, exports=False)
    folder = outputs.make_folder()
    prices = {
        key: price
        for key, price in dotted(settings.model_dump()).items()
        if ".price_" in key and price is not None
    }
    asked = {
        "out": str(folder.absolute()),
        "otlp": output.otlp,
        "zipkin": output.zipkin,
        "trace_text": output.trace_text,
    }
    files = os.pathsep.join(filter(None, [os.environ.get("PIPECAT_SETUP_FILES"), pipecat_hook.__file__]))
    environment = os.environ | {
        "PIPECAT_SETUP_FILES": files,
        pipecat_hook.VARIABLE: json.dumps(asked | {"prices": prices}),
    }
    try:
        bot = subprocess.Popen(command, env=environment, stdout=sys.stderr if output.as_json else None)
    except OSError as error:
        folder.rmdir()
        raise InputError(
            f"Cannot run {command[0]}: {error.strerror}. Write it as: turnscope watch -- python bot.py"
        ) from error
    _pass_signals_to(bot)
    console.progress(f"Watching. Each call is saved under {folder}. Ctrl-C stops the bot.")
    terminal, new_turns, running = Terminal(outputs.console), NewTurns(folder), True
    while running:
        with suppress(subprocess.TimeoutExpired):
            bot.wait(_POLL_S)
        running = bot.returncode is None
        for name, record in () if output.as_json else new_turns.read():
            terminal.turn(record, name)
    places = sorted(
        (path.parent for path in folder.glob(f"call-*/{MANIFEST}")),
        key=lambda path: (len(path.name), path.name),
    )
    if not places:
        console.warn(
            "No call was seen. The bot must use Pipecat 1.15, have Turnscope installed, and be sent audio."
        )
    status = present_calls([open_run(place) for place in places], folder, outputs.budgets, output)
    # A bot that was told to stop has not failed.
    stopped = (-signal.SIGINT, -signal.SIGTERM, 128 + signal.SIGINT, 128 + signal.SIGTERM)
    own = 0 if bot.returncode in stopped else bot.returncode
    raise typer.Exit((128 - own if own < 0 else own) or status)


def _pass_signals_to(bot: "subprocess.Popen[bytes]") -> None:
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
