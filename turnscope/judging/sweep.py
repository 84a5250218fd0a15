"""Every combination of some settings, played in turn, and the best of them under a limit."""

import asyncio
import itertools
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnscope.caller.script import Script
from turnscope.calls.agents import open_agent, record_call
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError
from turnscope.instrumentation.records.turn_record import Record, TurnRecord
from turnscope.instrumentation.stats import intervals
from turnscope.instrumentation.stats.percentiles import percentile
from turnscope.instrumentation.stats.summary import Summary, judged, summarize
from turnscope.instrumentation.telemetry.spans import Json
from turnscope.judging.budgets import BudgetVerdict, answer_ms, check_turns, parse_budgets
from turnscope.results.manifest import MANIFEST, Header, Manifest
from turnscope.results.reader import Run, open_run, read_manifest
from turnscope.results.writer import make_folder

BEST = "best.toml"
DEFAULT_LIMIT = "early_replies=10%"
_MAX_COMBINATIONS = 1000


class SweepManifest(Header):
    # For each combination, what is set.
    combinations: list[dict[str, Any]]
    rounds: int
    limits: dict[str, float | str]

    def same_plan(self, other: "SweepManifest") -> bool:
        def plan(one: SweepManifest) -> object:
            return one.combinations, one.settings, one.seed, [file["sha256"] for file in one.inputs]

        return plan(self) == plan(other)


class Point(Record):
    number: int
    changes: dict[str, Any]
    rounds: int
    # Over all turns, with those that got no answer as endless, which is None.
    median_ms: float | None
    p95_ms: float | None = None
    early_reply_share: float | None
    # No other is both as quick and as seldom early.
    frontier: bool = False
    # Its median cannot be told from the best's.
    near_best: bool = False
    limits: list[BudgetVerdict]
    doubtful: bool
    summary: Summary


@dataclass(frozen=True)
class Sweep:
    folder: Path
    manifest: SweepManifest
    points: list[Point]
    best: Point | None
    # Each run that finished or broke, with its setting's number.
    runs: Sequence[tuple[int, Run]] = ()

    def traces(self, with_text: bool = False) -> Iterator[Json]:
        places = (_place(self.folder, *numbers) for numbers in _order(self.manifest))
        return (
            trace for place in filter(_is_complete, places) for trace in open_run(place).traces(with_text)
        )

    def to_json(self) -> dict[str, Any]:
        return {
            **self.manifest.model_dump(mode="json"),
            "folder": str(self.folder),
            "points": [point.model_dump(mode="json") for point in self.points],
            "best": self.best and self.best.changes,
        }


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
        if not read_manifest(out, SweepManifest).same_plan(manifest):
            raise InputError(
                f"{out} holds a sweep of other settings or inputs. Repeat its command, or choose a new --out."
            )
        folder = out
    else:
        folder = make_folder(out)
    manifest.save(folder)
    return folder


async def play_sweep(
    folder: Path,
    manifest: SweepManifest,
    script: Script,
    settings: Sequence[Settings],
    stop: asyncio.Event,
    on_run: Callable[[int, int, Run], None],
) -> None:
    for round_number, number in _order(manifest):
        place = _place(folder, round_number, number)
        if _is_complete(place):
            continue
        if stop.is_set():
            return
        shutil.rmtree(place, ignore_errors=True)
        # Within a round, every combination meets the same simulated delays and noise.
        async with open_agent(script, settings[number - 1], (manifest.seed or 0) + round_number - 1) as agent:
            on_run(round_number, number, await record_call(agent, place, stop))


def open_sweep(folder: Path) -> Sweep:
    manifest = read_manifest(folder, SweepManifest)
    limits = parse_budgets(manifest.limits)
    points, turns, played = [], {}, []
    for number, changes in enumerate(manifest.combinations, 1):
        places = [_place(folder, round_number, number) for round_number in range(1, manifest.rounds + 1)]
        runs = [open_run(place) for place in places if _is_complete(place)]
        broken = [open_run(place) for place in places if _has_broken(place)]
        played += [(number, run) for run in (*runs, *broken)]
        if not runs:
            continue
        records = turns[number] = [record for run in runs for record in run.records]
        summary, language = summarize(records, runs[0].manifest.language), runs[0].manifest.language
        points.append(
            Point(
                number=number,
                changes=changes,
                rounds=len(runs),
                median_ms=_answer_percentile(records, 50),
                p95_ms=_answer_percentile(records, 95),
                early_reply_share=summary.early_reply_share,
                limits=check_turns(limits, records, language),
                doubtful=any(run.manifest.health and not run.manifest.health.valid for run in runs),
                summary=summary,
            )
        )
    allowed = [
        point for point in points if point.median_ms is not None and all(one.met for one in point.limits)
    ]
    best = min(allowed, key=lambda point: (point.median_ms, point.early_reply_share), default=None)
    near = {
        point.number
        for point in allowed
        if best and point is not best and _alike(turns[best.number], turns[point.number])
    }
    marked = [
        point.model_copy(update={"frontier": _on_frontier(point, points), "near_best": point.number in near})
        for point in points
    ]
    if len(points) == len(manifest.combinations) and all(point.rounds == manifest.rounds for point in points):
        manifest = manifest.model_copy(update={"status": "complete"})
    return Sweep(folder, manifest, marked, best, played)


def _answer_percentile(records: Sequence[TurnRecord], rank: float) -> float | None:
    found = percentile([answer_ms(record) for record in judged(records)] or [math.inf], rank)
    return None if found == math.inf else round(found, 2)


def _alike(best: Sequence[TurnRecord], other: Sequence[TurnRecord]) -> bool:
    gaps = [answer_ms(two) - answer_ms(one) for one, two in zip(best, other, strict=False)]
    known = [gap for gap in gaps if math.isfinite(gap)]
    return bool(known) and not intervals.interval(known, intervals.trimmed_mean).above(0)


def _on_frontier(point: Point, points: Sequence[Point]) -> bool:
    def place(one: Point) -> tuple[float, float]:
        return math.inf if one.median_ms is None else one.median_ms, one.early_reply_share or 0

    own = place(point)
    beaten = any(other != own and other[0] <= own[0] and other[1] <= own[1] for other in map(place, points))
    return point.median_ms is not None and not beaten


def _order(manifest: SweepManifest) -> Iterator[tuple[int, int]]:
    """Forwards, then backwards, so that a drift in the machine's speed falls on all alike."""
    numbers = range(1, len(manifest.combinations) + 1)
    for round_number in range(1, manifest.rounds + 1):
        yield from ((round_number, number) for number in (numbers if round_number % 2 else reversed(numbers)))


def _place(folder: Path, round_number: int, number: int) -> Path:
    return folder / f"setting-{number}-round-{round_number}"


def _has_broken(place: Path) -> bool:
    return (place / MANIFEST).is_file() and read_manifest(place, Manifest).error is not None


def _is_complete(place: Path) -> bool:
    return (place / MANIFEST).is_file() and read_manifest(place, Manifest).status == "complete"
