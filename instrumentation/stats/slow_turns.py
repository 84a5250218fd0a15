"""Why the slowest turns were slow, which a median cannot show."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median

from turnscope.instrumentation.records.turn_record import STAGES, Record, TurnRecord

# A stage that adds less than this to the slowest turns does not set them apart.
_APART_MS = 100
_VAD_SETTINGS = ("VADParams.stop_secs", "min_silence_duration")


class SlowTurns(Record):
    # The longest wait.
    wait_ms: float
    # The one that most sets the slowest tenth apart from the quicker half, or else their largest.
    stage: str
    stage_ms: float
    # What was behind it: the setting that ended the turn, the tool, or the part of the bot's own code.
    name: str | None = None
    # What that stage added to the usual, and in how many turns. Both are 0 if no turn stands apart.
    added_ms: float = 0
    turns: int = 0


def slow_turns(timed: Sequence[TurnRecord]) -> SlowTurns | None:
    """It is None if nothing is known of where their waits went."""
    ordered = sorted(timed, key=lambda one: one.wait_ms)
    worst, quick = ordered[-math.ceil(len(ordered) / 10) :], ordered[: max(len(ordered) // 2, 1)]
    if not any(one.stages.keys() - {"other"} for one in worst):
        return None

    def mean_ms(records: Sequence[TurnRecord], stage: str) -> float:
        return fmean(one.stages.get(stage, 0) for one in records)

    usual = {stage: median(one.stages.get(stage, 0) for one in quick) for stage in STAGES}
    stage = max(STAGES, key=lambda stage: mean_ms(worst, stage) - usual[stage])
    slow = []
    if mean_ms(worst, stage) - usual[stage] >= _APART_MS:
        halfway_ms = (mean_ms(worst, stage) + usual[stage]) / 2
        slow = [one for one in ordered if one.stages.get(stage, 0) >= halfway_ms]
    else:
        stage = max(STAGES, key=lambda stage: mean_ms(worst, stage))
    names = Counter(_behind(one, stage) for one in reversed(slow or worst))
    return SlowTurns(
        wait_ms=worst[-1].wait_ms,
        stage=stage,
        stage_ms=round(mean_ms(slow or worst, stage), 1),
        name=names.most_common(1)[0][0],
        added_ms=round(mean_ms(slow, stage) - usual[stage], 1) if slow else 0,
        turns=len(slow),
    )


def _behind(record: TurnRecord, stage: str) -> str | None:
    if stage == "turn":
        # A VAD's setting, or one far shorter than the stage, did not set it. A slow turn model may have.
        timer, own_ms = record.turn_timer, record.stages.get(stage, 0)
        sets_it = timer and timer.name not in _VAD_SETTINGS and (timer.ms or math.inf) > own_ms / 2
        return record.decision_setting if sets_it else record.decision
    parts = {
        "tool": [(one.end_ms - one.start_ms, one.text or "") for one in record.tool_calls],
        "app": [(one.end_ms - one.start_ms, one.name) for one in record.app_waits],
    }
    return max(parts.get(stage, []), default=(0, ""))[1] or None
