"""Telling when a service's first request of a call paid for waking it up."""

from collections.abc import Sequence
from statistics import median

from turnscope.instrumentation.records.turn_record import Record, TurnRecord

_FIRST_OUTPUT = {"stt": "final_ms", "llm": "ttft_ms", "tts": "ttfb_ms", "model": "ttfb_ms"}
# A cold request takes this many times as long as the slowest of the later ones, and this much longer.
_MIN_RATIO, _MIN_EXTRA_MS = 1.5, 300


class ColdStart(Record):
    service: str
    first_ms: float
    later_median_ms: float


def cold_starts(records: Sequence[TurnRecord]) -> list[ColdStart]:
    """For the timed turns of one call."""
    if len(records) < 2 or records[0].turn != 1 or records[0].call is not None:
        return []
    found = []
    for service, timing in _FIRST_OUTPUT.items():
        first_ms, *rest = (record.services.get(service, {}).get(timing) for record in records)
        later = [ms for ms in rest if ms is not None]
        if first_ms is None or not later or service in records[0].simulated:
            continue
        if first_ms > max(max(later) * _MIN_RATIO, max(later) + _MIN_EXTRA_MS):
            found.append(ColdStart(service=service, first_ms=first_ms, later_median_ms=median(later)))
    return found
