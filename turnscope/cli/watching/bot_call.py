"""`watch --call`: start the bot, call it, stop it, and keep one run of both ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from turnscope.calls.agents import gather_inputs, scripted
from turnscope.calls.bot import open_bot
from turnscope.cli import console
from turnscope.cli.dial_options import DialFlags
from turnscope.cli.options import OutputFlags
from turnscope.cli.outputs import Outputs
from turnscope.cli.running import run_call_command
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError


@dataclass(frozen=True)
class CallPlan:
    target: str
    dial: DialFlags
    inputs: Sequence[Path]
    repeat: int
    seed: int
    start_s: float


def call_bot(command: Sequence[str], plan: CallPlan, settings: Settings, flags: OutputFlags) -> NoReturn:
    if plan.target == "livekit" and plan.dial != DialFlags():
        raise InputError("--call livekit uses LiveKit's console, so remove the flags that are for a URL.")
    destination = None if plan.target == "livekit" else plan.dial.destination(plan.target)
    entries, outputs = gather_inputs(plan.inputs), Outputs(flags, "watch", settings.budget)
    with scripted(entries, settings, console.warn) as script:
        opening = open_bot(
            command,
            destination,
            plan.start_s,
            script,
            settings,
            plan.seed,
            plan.repeat,
            console.progress,
            console.warn,
        )
        run_call_command(opening, outputs)
