"""A turn's wait as the rows of a waterfall, in the order of time."""

from dataclasses import dataclass

from turnscope.instrumentation.records.turn_record import TurnRecord

# A stretch shorter than this is counted in its stage's longest row.
_OWN_ROW_MS = 5
_VISIBLE_MS = 0.5


@dataclass
class WaterfallRow:
    stage: str
    # From the caller's last sound.
    start_ms: float
    end_ms: float
    ms: float


def waterfall(record: TurnRecord) -> list[WaterfallRow]:
    """A stage that was waited for twice, as the LLM is around a tool call, has two rows."""
    origin_ms = record.speech_end_ms
    stretches = [
        WaterfallRow(one.stage, one.start_ms - origin_ms, one.end_ms - origin_ms, one.end_ms - one.start_ms)
        for one in record.waits
    ]
    longest = {one.stage: one for one in sorted(stretches, key=lambda one: one.ms)}
    rows: list[WaterfallRow] = []
    kept = [one for one in stretches if one.ms >= _OWN_ROW_MS or one is longest[one.stage]]
    for one in stretches:
        if one.ms < _OWN_ROW_MS and one is not longest[one.stage]:
            longest[one.stage].ms += one.ms
    for one in (one for one in kept if one.ms >= _VISIBLE_MS):
        if rows and rows[-1].stage == one.stage:
            rows[-1].end_ms, rows[-1].ms = one.end_ms, rows[-1].ms + one.ms
        else:
            rows.append(one)
    return rows
