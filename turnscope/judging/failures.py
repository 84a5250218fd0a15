"""What keeps a new result from being green, whatever its budgets."""

from collections.abc import Sequence

from turnscope.core.phrases import counted
from turnscope.instrumentation.records.turn_record import PARTIES, TurnRecord
from turnscope.instrumentation.stats.summary import is_lost
from turnscope.judging.sweep import Sweep
from turnscope.results.manifest import Manifest
from turnscope.results.probe import Probe


def call_failure(manifest: Manifest, records: Sequence[TurnRecord]) -> str | None:
    """`analyze` did not run or call the agent, so it only reports the turns that got no answer."""
    failed = [record for record in records if record.outcome == "failed"]
    silent = [record for record in records if record.outcome != "failed" and is_lost(record)]
    found = []
    if failed:
        found.append(f"{counted(len(failed), 'turn')} failed: {failed[0].error}")
    if silent and manifest.command != "analyze":
        party = PARTIES.get(silent[0].blame or "", PARTIES["agent"])
        why = silent[0].note or "only a filler sounded"
        found.append(f"{counted(len(silent), 'turn')} got no answer, first because of {party}: {why}")
    # A fallback or a later attempt may have saved the turn, but a fault of ours is never green.
    ours = (one.error for record in records for one in record.operations if one.blame == "turnscope")
    return "; ".join(found) or manifest.error or next(ours, None)


def probe_failure(probe: Probe) -> str | None:
    if not probe.summary.failed:
        return None
    errors = [one.error for one in probe.records if one.error and not (one.warmup or one.left_out)]
    return f"{counted(probe.summary.failed, 'request')} failed: {errors[-1]}"


def sweep_errors(sweep: Sweep) -> list[str]:
    """What keeps each of a sweep's runs from being green."""
    failures = ((number, call_failure(run.manifest, run.records)) for number, run in sweep.runs)
    return [f"With setting {number}, {failure}" for number, failure in failures if failure]


def sweep_failure(sweep: Sweep) -> str | None:
    if errors := sweep_errors(sweep):
        return errors[0]
    return None if sweep.best else "no setting meets the limits"
