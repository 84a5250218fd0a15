"""Opening a stored run, also one whose process was killed or whose disk filled."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from turnscope.core.errors import InputError
from turnscope.instrumentation.advice.ranking import advise
from turnscope.instrumentation.marks.kinds import Mark
from turnscope.instrumentation.records.ledger import rebuild
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.health import HealthTally
from turnscope.instrumentation.stats.summary import Summary
from turnscope.instrumentation.telemetry.spans import Json, build_trace
from turnscope.results.manifest import FORMAT, MANIFEST, MARKS, TURNS, Header, Manifest

T = TypeVar("T")
H = TypeVar("H", bound=Header)


@dataclass(frozen=True)
class Run:
    """A run's `folder`, its turns' `records`, and their `summary`."""

    folder: Path
    manifest: Manifest
    records: list[TurnRecord]

    @property
    def summary(self) -> Summary:
        return self.manifest.summary or self.manifest.summarized(self.records)

    def traces(self, with_text: bool = False) -> Iterator[Json]:
        manifest = self.manifest.model_copy(update={"trace_text": with_text or self.manifest.trace_text})
        return (build_trace(record, manifest.trace_context()) for record in self.records)

    def to_json(self) -> Json:
        turns = [record.model_dump(mode="json") for record in self.records]
        return {**self.manifest.model_dump(mode="json"), "folder": str(self.folder), "turns": turns}


def runs_in(folder: Path) -> list[Path]:
    """The calls of a `watch` folder, or the rounds of one side of `versus`, in order."""
    if (folder / MANIFEST).exists():
        return []
    found = (path.parent for name in ("call", "round") for path in folder.glob(f"{name}-*/{MANIFEST}"))
    return sorted(found, key=lambda path: (len(path.name), path.name))


def only_call(path: Path) -> Path:
    """The run folder that `path` stands for: itself, that of a file in it, or the one run under it."""
    folder = path.parent if path.is_file() else path
    if len(calls := runs_in(folder)) > 1:
        raise InputError(f"{path} holds {len(calls)} calls. Name one, such as {calls[0]}.")
    return calls[0] if calls else folder


def open_run(path: Path) -> Run:
    folder = path.parent if path.is_file() else path
    manifest = read_manifest(folder, Manifest)
    if manifest.status != "running" and (folder / TURNS).exists():
        records = read_turns(folder)
        if manifest.summary and manifest.summary.turns == len(records):
            return Run(folder, _with_advice(folder, manifest, manifest.summary), records)
    records = rebuild(read_marks(folder), manifest.simulated, manifest.settings)
    health = manifest.health or HealthTally(read_marks(folder)).result()
    summary = manifest.summarized(records)
    return Run(folder, manifest.model_copy(update={"health": health, "summary": summary}), records)


def _with_advice(folder: Path, manifest: Manifest, summary: Summary) -> Manifest:
    """A run from before there was advice gets it from its marks, as its records lack what that needs."""
    if "advice" not in summary.model_fields_set:
        with suppress(InputError):
            records = rebuild(read_marks(folder), manifest.simulated, manifest.settings)
            advice = advise(records, manifest.framework, manifest.settings)
            return manifest.model_copy(update={"summary": summary.model_copy(update={"advice": advice})})
    return manifest


def read_turns(folder: Path) -> list[TurnRecord]:
    return list(read_lines(folder / TURNS, TurnRecord.model_validate))


def read_marks(folder: Path) -> Iterator[Mark]:
    return read_lines(folder / MARKS, Mark.from_json)


def read_manifest(folder: Path, model: type[H]) -> H:
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(
                f"{folder} has format {stored['format']}, from a later Turnscope. Upgrade to open it."
            )
        if model is Manifest and (kind := stored["command"].split()[0]) in ("probe", "load", "sweep"):
            raise InputError(f"{folder} holds a {kind}, not one call. Name the folder of a single call.")
        if model is Manifest and "recordings" in stored:
            raise InputError(f"{folder} holds many calls. Name the folder of one, under {folder / 'calls'}.")
        return model.model_validate(stored)
    except OSError as error:
        raise InputError(
            f"{folder} is not a run folder: its {MANIFEST} cannot be read ({error.strerror}). "
            "Name a folder that a run wrote, such as one under runs/."
        ) from error
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged. Restore it from a copy.") from error


def read_lines(path: Path, parse: Callable[[Any], T]) -> Iterator[T]:
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield parse(json.loads(line))
                except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                    # Only a last line can be one that was cut off while it was written.
                    if line.endswith(b"\n"):
                        raise InputError(
                            f"{path}, line {number} is damaged. Restore or remove it."
                        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Restore it from a copy.") from error
