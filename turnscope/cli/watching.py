"""`watch` with no call of its own: the bot runs as it would, and each call that it takes is recorded."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import typer

from turnscope.cli import console
from turnscope.cli.options import OutputFlags
from turnscope.cli.outputs import Outputs
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError
from turnscope.core.process import on_stop_signals
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.records.wordless import wordless_record
from turnscope.results.manifest import Manifest
from turnscope.results.opening import open_calls
from turnscope.results.writer import discard
from turnscope.views.terminal import Terminal
from turnscope.watch.bot_process import BotProcess
from turnscope.watch.channel import TapServer
from turnscope.watch.recorder import CallRecorder, RecordingOptions, prices_in


def watch_bot(
    command: Sequence[str], settings: Settings, flags: OutputFlags, record_mb: float | None
) -> NoReturn:
    outputs = Outputs(flags, "watch", settings.budget, each_call_exports=True)
    folder, terminal, showing = outputs.make_folder(), Terminal(outputs.console), threading.Lock()

    def show(call: Path, record: TurnRecord) -> None:
        with showing:
            if not flags.as_json:
                terminal.turn(record if record_mb else wordless_record(record), call.name)

    prices = prices_in(settings.model_dump())
    recording = RecordingOptions(
        folder.absolute(),
        record_mb,
        flags.otlp,
        flags.zipkin,
        flags.trace_text,
        prices,
        show,
        metrics=outputs.outlets.metrics,
        jaeger_ui=flags.jaeger_ui,
    )
    details = {"command": "watch", "subject": "watched_bot", "settings": {}, "timings_only": not record_mb}
    manifest = Manifest(**outputs.described(details))
    manifest.save(folder)
    taps = TapServer(partial(CallRecorder, recording), console.warn)
    try:
        bot = BotProcess(command, taps.address, keep_stdout_clear=flags.as_json)
    except InputError:
        taps.close()
        discard(folder)
        raise

    def pass_on(number: int) -> None:
        taps.stopping.set()
        bot.pass_on(number)

    on_stop_signals(pass_on)
    kept = f"with its audio and words, up to {record_mb:,g} MB in all" if record_mb else "as timings alone"
    console.progress(f"Watching. Each call is saved under {folder}, {kept}. Ctrl-C stops the bot.")
    bot.wait()
    taps.close()
    error, blame = None, "agent"
    # An exception's message may quote a caller, so without --record only its type is kept.
    crash = next((one if record_mb else one.partition(":")[0] for one in reversed(taps.crashes)), None)
    if bot.status:
        error = f"The bot {bot.ending}" + (f": {crash}" if crash else "")
    elif crash:
        error = f"The bot crashed in a call: {crash}"
    elif taps.failures:
        error, blame = taps.failures[0], "machine"
    ending = {"status": "stopped", "error": error, "blame": blame} if error else {"status": "complete"}
    calls = open_calls(folder)
    calls = replace(calls, manifest=calls.manifest.model_copy(update=ending))
    try:
        manifest.model_copy(update=ending).save(folder)
    except InputError as refusal:
        console.warn(str(refusal))
    if not (calls.calls or taps.failures):
        console.warn("No call was seen. The bot must use Pipecat 1.x or LiveKit Agents, and be sent audio.")
    status = outputs.conclude(calls)
    if error:
        console.warn(f"{error}.", "Error")
    raise typer.Exit(bot.status or (2 if error else status))
