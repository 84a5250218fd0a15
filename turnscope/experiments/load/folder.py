"""A load run's folder, into which every worker's calls are merged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from turnscope.experiments.load.batch import Batch
from turnscope.instrumentation.machine_speed import MachineMeter
from turnscope.instrumentation.marks.kinds import CallEnd
from turnscope.instrumentation.records.ledger import Ledger
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.health import Health, HealthTally
from turnscope.instrumentation.telemetry.outlets import Outlets
from turnscope.instrumentation.telemetry.spans import Json, TraceContext, build_trace
from turnscope.judging.budgets import Budget, parse_budgets
from turnscope.judging.capacity import Capacity, LoadCall, Sampled, judge_capacity
from turnscope.results.jsonl import JsonlWriter
from turnscope.results.manifest import MARKS, SPANS, TURNS, Manifest
from turnscope.results.reader import read_lines, read_manifest, read_turns

RESOURCES = "resources.jsonl"
CALLS = "calls.jsonl"


class LoadManifest(Manifest):
    levels: list[int]
    workers: int
    on_ray: bool = False
    health_by_level: dict[int, Health] = {}
    capacity: Capacity | None = None

    def call_context(self, call: LoadCall) -> TraceContext:
        conversation_id = f"{self.conversation_id}-{call.call}"
        return replace(self.trace_context(), conversation_id=conversation_id, epoch_ns=call.epoch_ns)


@dataclass(frozen=True)
class Load:
    folder: Path
    manifest: LoadManifest
    records: list[TurnRecord]
    calls: dict[int, LoadCall]
    capacity: Capacity

    def traces(self, with_text: bool = False) -> Iterator[Json]:
        manifest = self.manifest.model_copy(update={"trace_text": with_text or self.manifest.trace_text})
        return (
            build_trace(record, manifest.call_context(self.calls[record.call or 0]))
            for record in self.records
        )

    def to_json(self) -> Json:
        stored = self.manifest.model_copy(update={"capacity": self.capacity}).model_dump(mode="json")
        return {
            **stored,
            "folder": str(self.folder),
            "turns": [record.model_dump(mode="json") for record in self.records],
        }


def open_load(folder: Path, budgets: Sequence[Budget] = ()) -> Load:
    """Judged by `budgets`, or else by those that it was run with."""
    manifest = read_manifest(folder, LoadManifest)
    records = read_turns(folder)
    # A call has a line when it starts and another when it ends.
    calls = {call.call: call for call in read_lines(folder / CALLS, LoadCall.model_validate)}
    capacity = judge_capacity(
        records,
        list(calls.values()),
        list(read_lines(folder / RESOURCES, Sampled.model_validate)),
        manifest.health_by_level,
        budgets or parse_budgets(manifest.settings.get("budget", {})),
        manifest.language,
    )
    return Load(folder, manifest, records, calls, capacity)


class LoadWriter:
    """Writes a load run's folder.

    Records are made here, so that a worker that dies takes no finished turn with it.
    """

    def __init__(self, folder: Path, manifest: LoadManifest, outlets: Outlets) -> None:
        self.folder = folder
        self._manifest = manifest
        self._calls: dict[int, LoadCall] = {}
        self._ledgers: dict[int, Ledger] = {}
        self._health: dict[int, HealthTally] = {}
        manifest.save(folder)
        self._meter = MachineMeter()
        self._lines = JsonlWriter(folder, (TURNS, MARKS, SPANS, CALLS, RESOURCES), outlets)

    def expect(self, call: LoadCall) -> None:
        self._lines.later(lambda: self._expect(call))

    def add(self, batch: Batch, worker: str, level: int, at_s: float) -> None:
        self._lines.later(lambda: self._add(batch, worker, level, at_s))

    def lose(self, calls: Sequence[int], cause: str) -> None:
        """Marks calls that have not ended as lost. The turn that one was in has no record."""

        def job() -> None:
            for call in calls:
                if self._calls[call].status == "running":
                    self._update(call, status="lost", error=cause)

        self._lines.later(job)

    def so_far(self) -> Load:
        self._lines.later(self._save)
        self._lines.drain()
        return open_load(self.folder)

    def finish(self, complete: bool) -> Load:
        machine = self._meter.finish()
        self._lines.close()
        self._save(status="complete" if complete else "stopped", machine=machine)
        load = open_load(self.folder)
        self._save(capacity=load.capacity)
        return load

    def _save(self, **changes: Any) -> None:
        health = {level: result for level, tally in self._health.items() if (result := tally.result())}
        doubts = [f"at {level} calls, {reason}" for level, one in health.items() for reason in one.reasons]
        worst = max(health.values(), key=lambda one: one.frame_age_p99_ms or 0, default=None)
        overall = worst and worst.model_copy(update={"valid": not doubts, "reasons": doubts})
        self._manifest = self._manifest.model_copy(
            update={"health_by_level": health, "health": overall, **changes}
        )
        self._manifest.save(self.folder)

    def _expect(self, call: LoadCall) -> None:
        self._calls[call.call] = call
        self._ledgers[call.call] = Ledger(self._manifest.simulated, self._manifest.settings)

    def _update(self, number: int, **changes: Any) -> None:
        self._calls[number] = self._calls[number].model_copy(update=changes)
        self._lines.write(CALLS, self._calls[number].model_dump(mode="json"))

    def _add(self, batch: Batch, worker: str, level: int, at_s: float) -> None:
        for number, epoch_ns in batch.starts.items():
            self._update(number, epoch_ns=epoch_ns)
        for number, mark in batch.marks:
            self._lines.write(MARKS, {"call": number, **mark.to_json()})
            self._health.setdefault(level, HealthTally()).add(mark)
            for record in self._ledgers[number].add(mark):
                self._write_turn(
                    record.model_copy(update={"call": number, "calls": level}), self._calls[number]
                )
            if isinstance(mark, CallEnd):
                error = mark.failure and mark.failure.message
                self._update(
                    number,
                    status="failed" if error else "stopped" if mark.early else "complete",
                    error=error,
                )
        if batch.resources:
            sampled = Sampled(**batch.resources.model_dump(), at_s=round(at_s, 2), calls=level, worker=worker)
            self._lines.write(RESOURCES, sampled.model_dump(mode="json"))

    def _write_turn(self, record: TurnRecord, call: LoadCall) -> None:
        trace = build_trace(record, self._manifest.call_context(call))
        self._lines.publish(TURNS, record.model_dump(mode="json"), trace, record)
