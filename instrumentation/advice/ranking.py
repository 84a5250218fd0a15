"""Every change that a run has evidence for, best first."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnscope.instrumentation.advice.change import OURS, MeasuredAgent, Proposal
from turnscope.instrumentation.advice.critical_path import critical_path
from turnscope.instrumentation.advice.services import service_changes
from turnscope.instrumentation.advice.turn_taking import planned_end_ms, turn_changes
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.summary import Advice, is_timed

# A saving under this is within the error of the marks.
LEAST_SAVING_MS = 5
# Enough for a median, and few enough that a day's calls are advised on at once.
_MAX_TURNS = 1000
# No cut-off in this many pauses puts their share under 10%, with 95% confidence.
_ENOUGH_PAUSES = 30


def advise(
    records: Sequence[TurnRecord], framework: str, settings: Mapping[str, Mapping[str, Any]]
) -> list[Advice]:
    timed = [record for record in records if is_timed(record)]
    timed = timed[:: len(timed) // _MAX_TURNS + 1]
    if not timed:
        return []
    own = settings if framework == OURS else {}
    paths = [critical_path(record, planned_end_ms(record, own)) for record in timed]
    agent = MeasuredAgent(framework, settings, timed, paths)
    few_pauses = sum(len(record.pauses) for record in timed) < _ENOUGH_PAUSES
    found = [
        (_advice(agent, change), few_pauses and change.shortens_wait)
        for change in (*turn_changes(agent), *service_changes(agent))
    ]
    found.sort(key=lambda pair: (not pair[0].saving_ms, pair[1], -pair[0].saving_ms))
    return [advice for advice, _ in found]


def _advice(agent: MeasuredAgent, change: Proposal) -> Advice:
    saving_ms = agent.saving_ms(change.paths)
    gains = [old.answer_ms - new.answer_ms for old, new in zip(agent.paths, change.paths, strict=True)]
    helped = [ms for ms in gains if ms >= LEAST_SAVING_MS]
    if saving_ms >= LEAST_SAVING_MS:
        sentence = f"{change.action}. {change.remark}"
    elif helped:
        saving_ms = 0
        sentence = (
            f"{change.action}: this would save nothing at the median, and up to {max(helped):,.0f} ms "
            f"in {len(helped)} of the turns."
        )
    else:
        saving_ms, sentence = (
            0,
            f"{change.action}: this would save nothing, as the reply waits for another stage.",
        )
    return Advice(
        change=sentence.strip(),
        stage=change.stage,
        saving_ms=round(saving_ms, 1),
        setting=change.setting,
        cut_offs=change.cut_offs,
    )
