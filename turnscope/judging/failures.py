"""What keeps a new result from being green, whatever its budgets."""

from collections.abc import Sequence

from turnscope.core.phrases import counted
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.judging.sweep import Sweep
from turnscope.results.manifest import Manifest
from turnscope.results.probe import Probe


def call_failure(manifest: Manifest, records: Sequence[TurnRecord]) -> str | None:
    failed = [record for record in records if record.outcome == "failed"]
    return f"{counted(len(failed), 'turn')} failed: {failed[0].error}" if failed else manifest.error


def probe_failure(probe: Probe) -> str | None:
    if not probe.summary.failed:
        return None
    errors = [record.error for record in probe.records if record.error]
    return f"{counted(probe.summary.failed, 'request')} failed: {errors[-1]}"


def sweep_failure(sweep: Sweep) -> str | None:
    if failed := sum(point.summary.outcomes["failed"] for point in sweep.points):
        return f"{counted(failed, 'turn')} failed"
    return None if sweep.best else "no setting meets the limits"
