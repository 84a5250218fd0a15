"""Two agents against each other. Each run has a process of its own, so that no state passes between them."""

import asyncio
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from turnscope.config.loading import load_settings
from turnscope.core.environment import as_given
from turnscope.core.errors import InputError
from turnscope.experiments.alternation import OnRun, alternate
from turnscope.results.folders import CLAIM
from turnscope.results.manifest import MANIFEST, Manifest
from turnscope.results.opening import SIDES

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
                raise InputError(f"{agent} is not a settings file. If it starts a bot, add --call auto.")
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


async def play_versus(
    contenders: Contenders, folder: Path, manifest: Manifest, rounds: int, stop: asyncio.Event, on_run: OnRun
) -> None:
    """Leaves a run for each round under the folder's `a` and `b`."""

    async def play(agent: int, place: Path, seed: int) -> None:
        arguments = contenders.command(
            contenders.agents[agent - 1], ["--out", str(place), "--seed", str(seed)]
        )
        status = await _run(arguments, stop)
        if (place / MANIFEST).exists():
            manifest.save(folder)
            # A run whose turns failed exits 1, and is still evidence.
            if status in (0, 1):
                return
        saved = f" The runs so far are in {folder}." if (folder / MANIFEST).exists() else ""
        (folder / CLAIM).unlink(missing_ok=True)
        for empty in (place.parent, folder):
            with suppress(OSError):
                empty.rmdir()
        if not stop.is_set():
            raise InputError(f"The run for {place} did not finish.{saved}")

    def place(agent: int, round_number: int) -> Path:
        return folder / SIDES[agent - 1] / f"round-{round_number}"

    if await alternate(len(SIDES), rounds, manifest.seed or 0, place, play, stop, on_run):
        manifest.model_copy(update={"status": "complete"}).save(folder)


async def _run(arguments: Sequence[str], stop: asyncio.Event) -> int:
    run = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "turnscope", *arguments, stdout=subprocess.DEVNULL, env=as_given()
    )
    ended, stopped = asyncio.create_task(run.wait()), asyncio.create_task(stop.wait())
    await asyncio.wait([ended, stopped], return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    # It stops cleanly on a signal, and saves what it has.
    with suppress(ProcessLookupError):
        run.terminate()
    return await ended
