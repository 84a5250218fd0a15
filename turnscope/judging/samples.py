"""What a comparison needs of a run, or of several runs of one agent."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from turnscope.instrumentation.machine_speed import MachineSpeed
from turnscope.instrumentation.records.request_record import KINDS, RequestRecord, grouped
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.health import Health
from turnscope.instrumentation.stats.summary import is_timed, is_unexpected, judged
from turnscope.judging.budgets import failing_stage
from turnscope.results.manifest import Header


@dataclass(frozen=True)
class Sample:
    # The file or prompt, if the input had one.
    source: str | None
    # Empty if it failed.
    figures: Mapping[str, float]
    failed_in: str | None = None
    # What else must be the same for two samples of one source to be a pair.
    content: Hashable = None
    record: TurnRecord | None = None
    # The run folder that holds it.
    folder: Path | None = None

    @property
    def cut_off(self) -> bool:
        return bool(self.record and self.record.early_replies)

    @property
    def stop_ms(self) -> float | None:
        return self.record.barge_in.stop_ms if self.record and self.record.barge_in else None

    @property
    def overlaps_mistaken(self) -> list[bool]:
        """For each scripted sound over the reply, whether the agent did the wrong thing."""
        return [is_unexpected(one) for one in self.record.overlaps if one.expected] if self.record else []


@dataclass(frozen=True)
class ComparedRun:
    folder: Path
    manifest: Header
    total: str
    # Whether the other figures are stages of the total, as in a call, or stand by themselves, as in a probe.
    staged: bool
    groups: Mapping[str, Sequence[Sample]]
    doubts: Sequence[str] = ()
    health: Health | None = None
    # The folders of the runs that were pooled into it.
    parts: Sequence[Path] = ()


def turn_groups(records: Sequence[TurnRecord], folder: Path | None = None) -> dict[str, list[Sample]]:
    groups: dict[str, list[Sample]] = {}
    for record in judged(records):
        timed = is_timed(record) and record.answer_ms is not None
        content = (record.reference, round(record.speech_end_ms - record.speech_start_ms))
        figures = {"latency": record.answer_ms or 0.0, **record.stages} if timed else {}
        sample = Sample(record.source, figures, failing_stage([record]), content, record, folder)
        groups.setdefault(f"{record.calls} at once" if record.calls else "", []).append(sample)
    return groups


def request_groups(kind: str, records: Sequence[RequestRecord], headline: str) -> dict[str, list[Sample]]:
    several = len({record.target for record in records}) > 1
    names = [name for name in KINDS[kind].figures if name.endswith("_ms")]

    def sample(record: RequestRecord) -> Sample:
        figures = {
            name.removesuffix("_ms"): ms for name in names if (ms := getattr(record, name)) is not None
        }
        timed = record.ok and getattr(record, headline) is not None
        return Sample(record.prompt, figures if timed else {}, kind)

    measured = (record for record in records if record.measured)
    groups = grouped(measured, lambda one: f"{one.target}, {one.name}" if several else one.name)
    return {name: list(map(sample, own)) for name, own in groups.items()}


def pooled(folder: Path, runs: Sequence[ComparedRun]) -> ComparedRun:
    """Several runs of one agent as one, with the machine's mean speed and the worst health."""
    groups: dict[str, list[Sample]] = {}
    for run in runs:
        for name, samples in run.groups.items():
            groups.setdefault(name, []).extend(samples)
    speeds = [run.manifest.machine for run in runs if run.manifest.machine]
    machine = None
    if speeds:
        machine = MachineSpeed(
            reference_ms=fmean(one.reference_ms for one in speeds),
            others_cores=fmean(one.others_cores for one in speeds),
            cores=speeds[0].cores,
        )
    checked = (run.health for run in runs if run.health)
    return replace(
        runs[0],
        folder=folder,
        manifest=runs[0].manifest.model_copy(update={"machine": machine}),
        groups=groups,
        parts=[run.folder for run in runs],
        doubts=[f"in {run.folder.name}, {doubt}" for run in runs for doubt in run.doubts],
        health=max(checked, key=lambda one: (not one.valid, one.frame_age_p99_ms or 0), default=None),
    )
