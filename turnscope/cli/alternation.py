"""Running two agents in turn. Each run has a process of its own, so that no state passes between them."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import typer

from turnscope.cli import console
from turnscope.config.loading import load_settings
from turnscope.core.errors import InputError
from turnscope.results.manifest import MANIFEST
from turnscope.results.reader import open_run
from turnscope.results.writer import make_folder
from turnscope.views.wording import ms

_OWN_FLAGS = ("--out", "--seed", "--like")


@dataclass(frozen=True)
class Contenders:
    agents: tuple[str, str]
    # Where a bot that is started by its command takes calls.
    call: str | None
    inputs: Sequence[Path]
    run_flags: Sequence[str]

    def check(self) -> None:
        """Finds B's faults before A has run."""
        if taken := [flag for flag in self.run_flags if flag.partition("=")[0] in _OWN_FLAGS]:
            raise InputError(f"{taken[0]} cannot go to each run. Give --out and --seed before the --.")
        if self.call is None and len({"://" in agent for agent in self.agents}) > 1:
            raise InputError("One of A and B is a URL and the other is not. Give two of one kind.")
        for agent in self.agents:
            command = self.command(agent, [])[0]
            if command == "replay" and not Path(agent).is_file():
                raise InputError(f"{agent} is not a settings file. If it starts a bot, add --call URL.")
            if command == "replay" and not self.run_flags:
                load_settings(config=Path(agent))

    def command(self, agent: str, more: Sequence[str]) -> list[str]:
        flags, inputs = [*self.run_flags, *more], [str(path) for path in self.inputs]
        if self.call is None:
            own = ["call", agent] if "://" in agent else ["replay", "--config", agent]
            return [*own, *inputs, *flags]
        try:
            bot = shlex.split(agent, posix=os.name != "nt")
        except ValueError as error:
            raise InputError(f"A bot's command cannot be read: {error}. Check its quotes.") from error
        return ["watch", "--call", self.call, *(f"--play={path}" for path in inputs), *flags, "--", *bot]


def alternate(contenders: Contenders, rounds: int, seed: int, out: Path | None) -> Path:
    """Gives the folder, whose `a` and `b` each hold a run for each round."""
    contenders.check()
    folder = make_folder(out)
    for number in range(1, rounds + 1):
        # A then B, B then A: a steady drift falls on both alike.
        for name, agent in list(zip("ab", contenders.agents, strict=True))[:: 1 if number % 2 else -1]:
            run = folder / name / f"round-{number}"
            status = _run(contenders.command(agent, ["--out", str(run), "--seed", str(seed + number - 1)]))
            # A run whose turns failed exits 1, and is still evidence.
            if status not in (0, 1) or not (run / MANIFEST).exists():
                saved = f" The runs so far are in {folder}." if any(folder.glob("*/*")) else ""
                console.warn(f"Round {number} of {name.upper()} did not finish.{saved}", "Error")
                for empty in (folder / name, folder):
                    with suppress(OSError):
                        empty.rmdir()
                raise typer.Exit(status if status > 1 else 2)
            median_ms = open_run(run).summary.answer_ms.p50
            console.progress(f"Round {number} of {rounds}, {name.upper()}: a median of {ms(median_ms)} ms.")
    return folder


def _run(arguments: Sequence[str]) -> int:
    with subprocess.Popen([sys.executable, "-m", "turnscope", *arguments], stdout=subprocess.DEVNULL) as run:
        # The run stops cleanly on a signal, saves what it has, and says so in its status.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: run.terminate())
        status = run.wait()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return status
