"""Every combination of some settings, played in turn."""

import asyncio
import itertools
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from turnscope.caller.script import Script
from turnscope.calls.agents import open_agent, record_call
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError
from turnscope.experiments.alternation import OnRun, alternate
from turnscope.results.folders import make_folder
from turnscope.results.manifest import MANIFEST, Header
from turnscope.results.reader import read_manifest
from turnscope.results.sweep import SweepManifest

DEFAULT_LIMIT = "early_replies=10%"
_MAX_COMBINATIONS = 1000


def combinations(varied: Sequence[str]) -> list[list[str]]:
    """Every combination of the varied settings, each as --set values."""
    axes: dict[str, list[str]] = {}
    for option in varied:
        key, equals, values = (part.strip() for part in option.partition("="))
        choices = [value.strip() for value in values.split(",") if value.strip()]
        if not (equals and choices and "." in key):
            raise InputError("--vary takes section.key=A,B,C, such as --vary turn.silence_ms=200,400,800.")
        if key == "caller.voice" or key.startswith("budget."):
            raise InputError(f"{key} is the same for a whole sweep. Run one for each value, with --set.")
        axes[key] = list(dict.fromkeys([*axes.get(key, []), *(f"{key}={value}" for value in choices)]))
    if math.prod(map(len, axes.values())) > _MAX_COMBINATIONS:
        raise InputError(f"That makes over {_MAX_COMBINATIONS} combinations. Vary fewer settings or values.")
    return [list(combination) for combination in itertools.product(*axes.values())]


def is_sweep(folder: Path | None) -> bool:
    return bool(folder and (folder / MANIFEST).is_file() and read_manifest(folder, Header).command == "sweep")


def begin_sweep(out: Path | None, manifest: SweepManifest) -> Path:
    """Makes a sweep's folder, or takes the one where the same sweep was interrupted."""
    if out and is_sweep(out):
        if _plan(read_manifest(out, SweepManifest)) != _plan(manifest):
            raise InputError(
                f"{out} holds a sweep of other settings or inputs. Repeat its command, or choose a new --out."
            )
        return out
    return make_folder(out)


async def play_sweep(
    folder: Path,
    manifest: SweepManifest,
    script: Script,
    settings: Sequence[Settings],
    stop: asyncio.Event,
    on_run: OnRun,
) -> None:
    async def play(number: int, place: Path, seed: int) -> None:
        async with open_agent(script, settings[number - 1], seed) as agent:
            await record_call(agent, place, stop)

    place = partial(manifest.place, folder)
    if await alternate(len(settings), manifest.rounds, manifest.seed or 0, place, play, stop, on_run):
        manifest.model_copy(update={"status": "complete"}).save(folder)


def _plan(manifest: SweepManifest) -> object:
    return (
        manifest.combinations,
        manifest.settings,
        manifest.seed,
        [file["sha256"] for file in manifest.inputs],
    )
