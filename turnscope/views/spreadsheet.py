"""Turn and request records as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from turnscope.instrumentation.records.request_record import RequestRecord
from turnscope.instrumentation.records.turn_record import STAGES, TurnRecord
from turnscope.results.call_set import Label
from turnscope.views.text import plain

_FIGURES = (
    "turn request_id outcome edges speech_start_ms speech_end_ms first_audio_ms latency_ms answer_ms "
    "early_replies underrun_ms"
).split()
_SERVICES = (
    "stt.first_partial_ms stt.final_ms llm.ttft_ms llm.tpot_ms llm.input_tokens llm.output_tokens tts.ttfb_ms"
).split()
_WORDS = "source reference transcript reply heard_text error note".split()
# A call's level is in `calls`.
_LABELS: tuple[Label, ...] = ("setting", "side", "day")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def turns_csv(records: Sequence[TurnRecord], labels: Mapping[int, Mapping[Label, Any]] | None = None) -> str:
    """What was not measured is an empty cell. `labels` are by call."""
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no formula inside a cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(
        [
            *_FIGURES,
            *(f"{stage}_ms" for stage in STAGES),
            *_SERVICES,
            "stop_ms",
            "simulated",
            *_WORDS,
            "cost",
            "call",
            "calls",
            "closing",
            "dead_air_ms",
            "framework_latency_ms",
            "doubts",
            "blame",
            "left_out",
            "tools",
            "standing",
            *_LABELS,
        ]
    )
    for record in records:
        timings = [
            record.services.get(service, {}).get(name)
            for service, name in (one.split(".") for one in _SERVICES)
        ]
        writer.writerow(
            [
                *(getattr(record, name) for name in _FIGURES),
                *map(record.stages.get, STAGES),
                *timings,
                record.stop_ms,
                " ".join(record.simulated),
                *(_inert(getattr(record, name) or "") for name in _WORDS),
                record.usage and record.usage.cost,
                record.call,
                record.calls,
                record.closing,
                record.dead_air_ms,
                record.framework_latency_ms,
                _inert(" ".join(record.doubts)),
                _inert(record.blame or ""),
                record.left_out,
                _inert(" ".join(call.text or "unnamed" for call in record.tool_calls)),
                record.standing,
                *((labels or {}).get(record.call or 0, {}).get(name) for name in _LABELS),
            ]
        )
    return text.getvalue()


def requests_csv(kind: str, records: Sequence[RequestRecord]) -> str:
    text = io.StringIO()
    rows = [
        {name: value for name, value in record.to_json(kind).items() if name != "server"}
        for record in records
    ]
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(rows[:1])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list):
        return _inert(" ".join(value))
    return _inert(value) if isinstance(value, str) else value


def _inert(text: str) -> str:
    """`text` as a cell that no spreadsheet runs as a formula."""
    text = plain(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
