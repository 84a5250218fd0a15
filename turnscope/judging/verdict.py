"""The one verdict on a result, which its exit status, its JUnit file and its page all give."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnscope.core.phrases import counted
from turnscope.instrumentation.records.turn_record import PARTIES, Operation, TurnRecord
from turnscope.instrumentation.stats.summary import is_lost, judged
from turnscope.judging.budgets import Budget, BudgetVerdict, check_requests, check_turns, parse_budgets
from turnscope.judging.capacity import Capacity, judge_capacity
from turnscope.judging.sweep import Sweep, judge_sweep
from turnscope.results.call_set import CallSet, runs_of
from turnscope.results.load import LoadManifest
from turnscope.results.manifest import Manifest
from turnscope.results.opening import Result
from turnscope.results.probe import Probe
from turnscope.results.sweep import SweepManifest


@dataclass(frozen=True)
class Verdict:
    # What keeps it from being green, whatever its budgets.
    failure: str | None
    budgets: Sequence[BudgetVerdict] = ()
    capacity: Capacity | None = None
    sweep: Sweep | None = None

    @property
    def missed(self) -> int:
        return sum(not verdict.met for verdict in self.budgets)

    @property
    def status(self) -> int:
        return int(bool(self.failure or self.missed))


def judge(result: Result, budgets: Sequence[Budget]) -> Verdict:
    if isinstance(result, Probe):
        return Verdict(_probe_failure(result), check_requests(budgets, result.records, result.manifest.kind))
    manifest = result.manifest
    failure = call_failure(manifest, result.records)
    if isinstance(result, CallSet):
        failure = (
            _passed_over(result)
            or failure
            or next(filter(None, (one.manifest.error for one in runs_of(result))), None)
        )
        if isinstance(manifest, LoadManifest):
            capacity = judge_capacity(result, budgets)
            return Verdict(
                failure, [one for level in capacity.levels for one in level.budgets if budgets], capacity
            )
        if isinstance(manifest, SweepManifest):
            sweep = judge_sweep(result, manifest, budgets or parse_budgets(manifest.limits))
            return Verdict(failure or (None if sweep.best else "no setting meets the limits"), sweep=sweep)
    return Verdict(failure, check_turns(budgets, result.records, manifest.language))


def call_failure(manifest: Manifest, records: Sequence[TurnRecord]) -> str | None:
    """Nobody ran or called the agent of a recording, so its turns with no answer are only reported."""
    lost = list(filter(is_lost, records))
    failed = [record for record in lost if record.outcome == "failed"]
    silent = [record for record in lost if record.outcome != "failed"]
    found = []
    if failed:
        found.append(f"{counted(len(failed), 'turn')} failed: {failed[0].error}")
    if silent and manifest.subject != "recording":
        party = PARTIES[silent[0].blame or "agent"]
        found.append(
            f"{counted(len(silent), 'turn')} got no answer, first because of {party}: {silent[0].note}"
        )
    stalled = [record for record in records if record.left_out == "stall"]
    if stalled and (not judged(records) or any(record.blame for record in stalled)):
        found.append(f"{counted(len(stalled), 'turn')} could not be judged, as Turnscope itself stood still")
    return "; ".join(found) or manifest.error or own_fault(manifest, records)


def own_fault(manifest: Manifest, records: Sequence[TurnRecord]) -> str | None:
    """A fallback or a later attempt may have saved the turn, but a fault of ours is never green."""
    operations = (operation for record in records for operation in record.operations)
    parts: list[Manifest | TurnRecord | Operation] = [manifest, *records, *operations]
    return next((part.error for part in parts if part.blame == "turnscope"), None)


def _passed_over(result: CallSet) -> str | None:
    bad = result.passed_over
    return f"{counted(len(bad), 'file')} could not be measured, such as {bad[0].source}" if bad else None


def _probe_failure(probe: Probe) -> str | None:
    if not probe.summary.failed:
        return None
    errors = [one.error for one in probe.records if one.error and not (one.warmup or one.left_out)]
    return f"{counted(probe.summary.failed, 'request')} failed: {errors[-1]}"
