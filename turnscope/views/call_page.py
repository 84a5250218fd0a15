"""report.html: one page with everything in it, which works offline."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from turnscope.instrumentation.records.turn_record import LIMITS_MS, PARTIES, STAGES, TurnRecord
from turnscope.instrumentation.stats.summary import is_lost, is_timed, judged, slowest
from turnscope.results.manifest import AUDIO, REPORT, Manifest
from turnscope.results.reader import Run
from turnscope.views import wording
from turnscope.views.advice import shares_sentence
from turnscope.views.document import (
    Document,
    PageLink,
    Paragraph,
    Section,
    Table,
    Tile,
    templates,
    write_file,
)
from turnscope.views.html.page_audio import PageAudio
from turnscope.views.html.settings import parted_settings
from turnscope.views.html.turn_data import turn_data
from turnscope.views.run import run_document
from turnscope.views.wording import figure, ms

# Longer lists are of no use on a page; turns.jsonl has them all.
_MAX_ROWS = 200
_MAX_TROUBLES = 5


def write_report(run: Run, audio: PageAudio | None = None, document: Document | None = None) -> Path:
    """`document` is the run's own, with its budgets."""
    path = run.folder / REPORT
    write_file(path, render(run, audio or PageAudio.from_file(run.folder / AUDIO), document))
    return path


def render(run: Run, audio: PageAudio, document: Document | None = None) -> str:
    peaks, peak_ms = audio.outline()
    summary, search = run.summary, wording.jaeger_search(run, run.manifest.jaeger_ui)
    first = next(filter(is_lost, run.records), None) or slowest(run.records)
    stages = {stage: STAGES[stage] for stage in STAGES if stage in summary.stages}
    ends = (record.last_audio_ms or record.speech_end_ms for record in run.records[-1:])
    data = {
        "turns": [turn_data(record, search.ui if search else None) for record in run.records],
        "stages": stages,
        "staged": stages.keys() - {"other"} != set(),
        "limits": LIMITS_MS,
        "first": first.turn if first else 1,
        "length_ms": max([audio.length_ms, 1000, *ends]),
        "peaks": peaks,
        "peak_ms": peak_ms,
    }
    document = document or run_document(run)
    if run.manifest.command != "analyze":
        started = datetime.fromtimestamp(run.manifest.epoch_ns / 1e9, UTC)
        document = replace(document, title=f"{document.title} · {started:%Y-%m-%d %H:%M} UTC")
    used, unused = parted_settings(run.manifest)
    return (
        templates()
        .get_template("report.html")
        .render(
            document=replace(
                document, tiles=_tiles(run), troubles=[*_troubles(run.records), *document.troubles]
            ),
            data=data,
            audio=audio.data_url(),
            search=search,
            more_sections=[section for section in document.sections if section.anchor == "budgets"],
            shares=shares_sentence(run.records),
            facts=wording.summary_facts(summary),
            percentiles=_percentiles(run),
            overlaps=_overlaps(run.records),
            about=_about(run.manifest),
            used=used,
            unused=unused,
        )
    )


def _link(record: TurnRecord) -> PageLink:
    return PageLink(f"Turn {record.turn}", f"#turn-{record.turn}")


def _tiles(run: Run) -> list[Tile]:
    summary, records = run.summary, run.records

    def nearest(value: Callable[[TurnRecord], float | None], to_ms: float | None) -> str:
        known = [(abs(own - (to_ms or 0)), one.turn) for one in records if (own := value(one)) is not None]
        return f"#turn-{min(known)[1]}" if known else ""

    def wait_ms(record: TurnRecord) -> float | None:
        return record.answer_ms if is_timed(record) else None

    waits, stops, lost = summary.answer_ms, summary.stop_ms, sum(map(is_lost, records))
    early = [one for one in records if one.early_replies and not one.left_out]
    tiles = [
        Tile(
            f"{name}{', simulated' * bool(summary.simulated)}",
            figure(waits, rank),
            f"ms, n={waits.n}",
            nearest(wait_ms, getattr(waits, rank)),
        )
        for name, rank in (("Median wait", "p50"), ("Slow wait, p95", "p95"))
        if waits.n
    ]
    tiles.append(
        Tile("No answer", str(lost), f"of {len(judged(records))} turns", "#failures" if lost else "")
    )
    counted = f"of {summary.turns - sum(summary.left_out.values())} turns"
    tiles.append(Tile("Cut-offs", str(len(early)), counted, _link(early[0]).href if early else ""))
    if stops.n:
        link = nearest(lambda one: one.barge_in.stop_ms if one.barge_in else None, stops.p50)
        tiles.append(Tile("Barge-in stop", figure(stops, "p50"), f"ms, n={stops.n}", link))
    return tiles


def _listing(title: str, anchor: str, table: Table, shown: int) -> list[Section]:
    """The first rows in the open, and the rest folded away."""
    rows = table.rows
    more = [Paragraph(f"The first {_MAX_ROWS} of {len(rows)}; turns.jsonl has them all.", "quiet")] * (
        len(rows) > _MAX_ROWS
    )
    sections = [Section(title, [replace(table, rows=rows[:shown])], anchor=anchor)] if rows else []
    if rest := rows[shown:_MAX_ROWS]:
        sections.append(Section(f"{len(rows) - shown} more", [replace(table, rows=rest), *more], folded=True))
    return sections


def _troubles(records: Sequence[TurnRecord]) -> list[Section]:
    failed = [
        [
            _link(one),
            one.outcome,
            PARTIES.get(one.blame or "", "-"),
            one.error or one.note or "only a filler sounded",
        ]
        for one in filter(is_lost, records)
    ]
    doubted = [[_link(one), " ".join(one.doubts)] for one in records if one.doubts]
    failures = Table(["where", "outcome", "caused by", "why"], failed, range(4))
    return [
        *_listing("Failed and unanswered turns", "failures", failures, _MAX_TROUBLES),
        *_listing("Turns in doubt", "doubts", Table(["where", "why"], doubted, (0, 1)), _MAX_TROUBLES),
    ]


def _percentiles(run: Run) -> Section:
    summary = run.summary
    staged = summary.stages.keys() - {"other"}
    spreads = [one for one in wording.waits(summary) if staged or one[0] != "other"]
    rows = [
        [name, figure(values, "p50"), figure(values, "p95"), str(values.n)]
        for name, values in (*spreads, *summary.services.items())
    ]
    unit = "ms, or tokens" if summary.services else "ms"
    return Section(
        "Percentiles", [Table([unit, "p50", "p95", "n"], rows), Paragraph(wording.TOO_FEW, "quiet")]
    )


def _overlaps(records: Sequence[TurnRecord]) -> list[Section]:
    rows = [
        [_link(one), wording.overlap_sentence(one, overlap)] for one in records for overlap in one.overlaps
    ]
    table = Table(["over the reply of", "what happened"], rows, (0, 1))
    return _listing("Barge-ins and backchannels", "barge-ins", table, 4 * _MAX_TROUBLES)


def _about(manifest: Manifest) -> list[tuple[str, str]]:
    """A recording's page says nothing of this machine, which had no part in the call."""
    about = [("Files", ", ".join(wording.file_names(manifest)))]
    about += [(name, ", ".join(filter(None, own))) for name, own in manifest.services.items()]
    if health := manifest.health:
        late = f"lag {health.pacing_lag_p99_ms} ms and age {health.frame_age_p99_ms} ms at p99"
        about.append(
            ("Health", f"{'Valid' if health.valid else 'In doubt'}: {late}; stalls: {health.stalls}")
        )
    if manifest.command == "analyze":
        return [*filter(lambda one: one[1], about), ("Turnscope", manifest.versions.get("turnscope", ""))]
    hardware = manifest.hardware
    about.append(
        ("Hardware", f"{hardware.get('system')}, {hardware.get('cpu')}, {hardware.get('cores')} cores")
    )
    if machine := manifest.machine:
        about.append(
            ("Other programs", f"used {ms(100 * machine.others_cores / machine.cores)}% of the cores")
        )
    about.append(("Devices", ", ".join(f"{name} on {device}" for name, device in manifest.devices.items())))
    about.append(("Versions", ", ".join(f"{name} {version}" for name, version in manifest.versions.items())))
    return [one for one in about if one[1]]
