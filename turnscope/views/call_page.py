"""report.html: one page with everything in it, which works offline."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from turnscope.instrumentation.records.turn_record import PARTIES, STAGES, TurnRecord
from turnscope.instrumentation.stats.summary import is_lost, is_timed, judged, slowest
from turnscope.results.manifest import AUDIO, REPORT
from turnscope.results.reader import Run
from turnscope.views import wording
from turnscope.views.document import Section, templates, write_file
from turnscope.views.html.page_audio import PageAudio

_SHOWN = (
    "turn request_id outcome source speech_start_ms speech_end_ms first_audio_ms last_audio_ms latency_ms "
    "stages transcript reference reply heard_text error early_replies decision"
).split()
# Longer lists are of no use on a page; turns.jsonl has them all.
_MAX_ROWS = 200


def write_report(run: Run, audio: PageAudio | None = None, more: Sequence[Section] = ()) -> Path:
    path = run.folder / REPORT
    write_file(path, render(run, audio or PageAudio.from_file(run.folder / AUDIO), more))
    return path


def render(run: Run, audio: PageAudio, more: Sequence[Section] = ()) -> str:
    environment = templates()
    # Jinja sorts keys by default, and the stages' order is their meaning.
    environment.policies["json.dumps_kwargs"] = {}
    environment.filters["ms"] = wording.ms
    peaks, peak_ms = audio.outline()
    ui = run.manifest.jaeger_ui or ""
    worst = slowest(run.records)
    data = {
        "turns": [_turn(record, ui) for record in run.records],
        "stages": {stage: STAGES[stage] for stage in STAGES if stage in run.summary.stages},
        "judged": len(judged(run.records)),
        "simulated": run.summary.simulated,
        "first": worst.turn if worst else 1,
        "length_ms": max([audio.length_ms, 1000, *(record.speech_end_ms for record in run.records[-1:])]),
        "peaks": peaks,
        "peak_ms": peak_ms,
    }
    overlaps = [(record, overlap) for record in run.records for overlap in record.overlaps]
    return environment.get_template("report.html").render(
        run=run,
        summary=run.summary,
        started=datetime.fromtimestamp(run.manifest.epoch_ns / 1e9, UTC),
        data=data,
        audio=audio.data_url(),
        facts=wording.summary_facts(run.summary),
        verdict=wording.largest_stage_sentence(run.summary),
        caveats=wording.caveats(run),
        overlaps=overlaps,
        troubled=list(filter(is_lost, run.records)),
        parties=PARTIES,
        waits=wording.waits(run.summary),
        more_sections=more,
        max_rows=_MAX_ROWS,
    )


def _turn(record: TurnRecord, jaeger_ui: str) -> dict[str, Any]:
    linkable = jaeger_ui.startswith(("http://", "https://"))
    return {
        **{name: getattr(record, name) for name in _SHOWN},
        "word": wording.outcome_word(record),
        "timed": is_timed(record),
        "waits": [
            (wait.stage, wait.start_ms, wait.end_ms) for wait in record.waits if wait.end_ms > wait.start_ms
        ],
        "onsets": [overlap.onset_ms for overlap in record.overlaps],
        "input_tokens": record.services.get("llm", {}).get("input_tokens"),
        "remarks": wording.turn_remarks(record),
        "link": wording.jaeger_link(jaeger_ui, record) if linkable else None,
    }
