"""What many calls show beside their summary: the worst of them, their spread, and their days."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from turnscope.core.phrases import counted
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.percentiles import Percentiles, percentiles
from turnscope.instrumentation.stats.summary import heard, is_lost, is_timed, judged
from turnscope.results.call_set import Call, CallSet
from turnscope.results.recordings import AnalysisManifest, RecordingEntry
from turnscope.views.document import Document, Paragraph, Section, Table
from turnscope.views.html.charts import Plot, Series
from turnscope.views.links import Links
from turnscope.views.summary import SHOWN, listing, summary_document
from turnscope.views.wording import figure, ms

COLUMNS = ("turns", "p50", "p95", "no answer", "cut-offs")
_MAX_LISTED, _MAX_DAYS = 20, 14
_DEAD_AIR_MS = 2000
_BINS = 20


def call_set_document(result: CallSet, links: Links) -> Document:
    document, calls = summary_document(result, links), result.calls
    broken = [call for call in calls if call.run.manifest.error]
    warned: defaultdict[str, list[Call]] = defaultdict(list)
    for call in calls:
        for note in call.run.manifest.notes:
            warned[note].append(call)

    def warning(note: str) -> list[str]:
        first, *others = warned[note]
        return [links.call(first), note + f" So in {counted(len(others), 'more call')}." * bool(others)]

    troubles = [
        *listing(
            "Files that were passed over",
            "passed-over",
            ["file", "why"],
            result.passed_over,
            lambda one: [one.source, one.error or ""],
        ),
        *listing(
            "Calls that ended early",
            "ended-early",
            ["call", "why"],
            broken,
            lambda one: [links.call(one), one.run.manifest.error or ""],
        ),
        *document.troubles,
        *listing("Warnings", "warnings", ["call", "warning"], list(warned), warning),
    ]
    caveats, found = list(document.caveats), len(calls) + sum(not one.folder for one in result.passed_over)
    if isinstance(result.manifest, AnalysisManifest) and found < result.manifest.recording_count:
        wanted = counted(result.manifest.recording_count, "call")
        caveats.append(f"It was stopped after {found} of {wanted}. Run the same command again to resume.")
    return replace(
        document,
        verdict=f"In {counted(len(calls), 'call')}: {document.verdict[0].lower()}{document.verdict[1:]}",
        troubles=troubles,
        caveats=caveats,
    )


def call_sections(result: CallSet, links: Links) -> list[Section]:
    """The worst calls and turns, the trend by day, and every call."""

    def table(calls: Sequence[Call]) -> list[Table]:
        rows = [[links.call(call), *figures(call.run.records)] for call in calls]
        return [Table(["call", *COLUMNS], rows)] if rows else []

    many, timed = len(result.calls) > SHOWN, list(filter(is_timed, result.records))
    slowest = sorted(result.calls, key=lambda call: -(_waits(call.run.records).p50 or 0))[: SHOWN * many]
    silent = [one for one in timed if (one.dead_air_ms or 0) > _DEAD_AIR_MS]
    return [
        Section("The slowest calls, by their median wait in ms", table(slowest)),
        worst_turns("The slowest turns", "wait", timed, lambda one: one.answer_ms, links),
        worst_turns(
            f"The longest dead air, of {len(silent)} over {ms(_DEAD_AIR_MS)} ms",
            "dead air",
            silent,
            lambda one: one.dead_air_ms,
            links,
        ),
        worst_turns(
            "The slowest stops for a barge-in", "stop", heard(result.records), lambda one: one.stop_ms, links
        ),
        Section("The spread", _histogram(timed), page_only=True),
        *_by_day(result),
        Section("Every call", table(result.calls), many, len(result.calls) > _MAX_LISTED),
    ]


def figures(records: Sequence[TurnRecord]) -> list[str]:
    """A row under COLUMNS."""
    waits, own = _waits(records), judged(records)
    counts = sum(map(is_lost, own)), sum(one.early_replies > 0 for one in own)
    return [str(len(own)), figure(waits, "p50"), figure(waits, "p95"), *map(str, counts)]


def worst_turns(
    title: str,
    what: str,
    records: Sequence[TurnRecord],
    value: Callable[[TurnRecord], float | None],
    links: Links,
) -> Section:
    worst = sorted((one for one in records if value(one) is not None), key=lambda one: -(value(one) or 0))[
        :SHOWN
    ]
    rows = [
        [links.turn(one), f"{one.speech_end_ms / 1000:.1f}", ms(value(one)), "in doubt" * bool(one.doubts)]
        for one in worst
    ]
    return Section(title, [Table(["where", "at s", f"{what} ms", ""], rows, (0, 3))] if rows else [])


def _waits(records: Sequence[TurnRecord]) -> Percentiles:
    return percentiles(record.answer_ms for record in records if is_timed(record))


def _histogram(timed: Sequence[TurnRecord]) -> list[Plot]:
    width_ms = 50 * max(round((_waits(timed).p99 or 0) / _BINS / 50), 1)
    bins = Counter(min(int(one.wait_ms // width_ms), 2 * _BINS) for one in timed)
    points = [((index + 0.5) * width_ms, bins[index]) for index in range(max(bins, default=-1) + 1)]
    return [Plot("wait, ms", "turns", [Series(f"turns in each {width_ms} ms", points)])] if timed else []


def _by_day(result: CallSet) -> list[Section]:
    if not (days := result.by("day")):
        return []
    rows = [[day.isoformat(), str(len(own.calls)), *figures(own.records)] for day, own in days.items()]
    first, columns = min(days), ["day", "calls", *COLUMNS]
    waits = {(day - first).days: _waits(own.records) for day, own in days.items()}
    series = [
        Series(rank, [(day, getattr(one, rank)) for day, one in waits.items() if one.n])
        for rank in ("p50", "p95")
    ]
    blocks: list[Table | Plot | Paragraph] = [Table(columns, rows[-_MAX_DAYS:])]
    if len(rows) > 1:
        blocks.append(Plot(f"days since {first.isoformat()}", "wait, ms", series))
    entries = (call.entry for call in result.calls if isinstance(call.entry, RecordingEntry))
    if unnamed := sum(not entry.dated_by_name for entry in entries):
        blocks.append(
            Paragraph(f"With no date in the name, the file's time dates {counted(unnamed, 'call')}.", "quiet")
        )
    earlier = [Table(columns, rows[:-_MAX_DAYS])] if rows[:-_MAX_DAYS] else []
    return [Section("By day", blocks), Section("Earlier days", earlier, True)]
