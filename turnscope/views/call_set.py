"""What a folder of recorded calls shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from urllib.parse import quote

from turnscope.core.phrases import counted
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.percentiles import Percentiles, percentiles
from turnscope.instrumentation.stats.summary import is_lost, is_timed
from turnscope.results.call_set import CallSet, RecordingEntry
from turnscope.results.manifest import REPORT
from turnscope.views import wording
from turnscope.views.advice import advice_section, judgement
from turnscope.views.document import Document, PageLink, Paragraph, Section, Table, Tile
from turnscope.views.html.charts import Plot, Series
from turnscope.views.wording import figure, ms

_WORST = 5
_MAX_LISTED, _MAX_DAYS = 20, 14
_DEAD_AIR_MS = 2000
_BINS = 20


def call_set_document(result: CallSet) -> Document:
    calls = {call.call: call for call in result.calls if not call.error}
    turns: dict[int | None, list[TurnRecord]] = defaultdict(list)
    for record in result.records:
        turns[record.call].append(record)
    ranked = sorted(calls.values(), key=lambda call: -(_answers(turns[call.call]).p50 or 0))

    def worst_turns(
        title: str, column: str, value: Callable[[TurnRecord], float | None], least: float = 0
    ) -> Section:
        found = [one for one in result.records if (value(one) or 0) > least and one.call in calls]
        worst = sorted(found, key=lambda one: -(value(one) or 0))[:_WORST]
        rows = [
            [
                PageLink(one.source or "", turn_address(calls[one.call or 0], one.turn)),
                str(one.turn),
                f"{one.speech_end_ms / 1000:.1f}",
                ms(value(one)),
                "in doubt" if one.doubts else "",
            ]
            for one in worst
        ]
        return Section(title, [Table(["call", "its turn", "at s", column, ""], rows, (0, 4))] if rows else [])

    def call_table(listed: Sequence[RecordingEntry]) -> Table:
        rows = [[PageLink(call.source, _link(call)), *_figures(turns[call.call])] for call in listed]
        return Table(["call", *_COLUMNS], rows)

    doubted = [
        (
            calls[one.call or 0],
            PageLink(f"Turn {one.turn}: {doubt}", turn_address(calls[one.call or 0], one.turn)),
        )
        for one in result.records
        if one.call in calls
        for doubt in one.doubts
    ]
    sections = [
        _spread(result),
        Section(
            "The slowest calls, by their median wait in ms", [call_table(ranked[:_WORST])] if ranked else []
        ),
        worst_turns("The slowest turns", "wait ms", lambda one: one.answer_ms),
        worst_turns("The longest dead air", "dead air ms", lambda one: one.dead_air_ms, _DEAD_AIR_MS),
        worst_turns("The slowest stops for a barge-in", "stop ms", _stop_ms),
        *_by_day(calls.values(), turns),
        _listing("Warnings", [(call, text) for call in result.calls for text in call.warnings], True),
        _listing("Turns in doubt", doubted, True),
        Section(
            "Every call", [call_table(list(calls.values()))] if calls else [], True, len(calls) > _MAX_LISTED
        ),
    ]
    answer, lost = (
        result.summary.answer_ms,
        [one for one in result.records if is_lost(one) and one.call in calls],
    )
    grade, verdict = judgement(result.records, result.summary)
    verdict = (
        f"In {counted(len(calls), 'call')}: {verdict[0].lower()}{verdict[1:]}"
        if answer.n or lost
        else f"No turn could be timed in {counted(len(result.calls), 'recording')}."
    )
    unanswered = [
        (calls[one.call or 0], PageLink(f"Turn {one.turn}", turn_address(calls[one.call or 0], one.turn)))
        for one in lost
    ]
    troubles = [
        _listing("Files that were passed over", [(call, call.error or "") for call in result.unreadable]),
        _listing("Turns that got no answer", unanswered, True),
    ]
    tiles = [
        Tile("Median wait", figure(answer, "p50"), f"ms, n={answer.n}"),
        Tile("Slow wait, p95", figure(answer, "p95"), "ms"),
        Tile("No answer", str(len(lost)), f"of {counted(len(result.records), 'turn')}"),
        Tile("Cut-offs", str(result.summary.early_reply_turns), "turns"),
    ]
    return Document(
        wording.title(result.manifest, result.folder),
        verdict,
        [one for one in sections if one.blocks],
        _caveats(result),
        "bad" if result.unreadable else grade,
        advice_section(result.records, result.summary),
        tiles,
        troubles,
    )


_COLUMNS = ("turns", "p50", "p95", "cut-offs", "barge-ins", "dead air")


def _figures(records: Sequence[TurnRecord]) -> list[str]:
    answers = _answers(records)
    counts = (
        sum(one.early_replies > 0 for one in records),
        sum(one.barge_in is not None for one in records),
        sum((one.dead_air_ms or 0) > _DEAD_AIR_MS for one in records),
    )
    return [str(len(records)), figure(answers, "p50"), figure(answers, "p95"), *map(str, counts)]


def _answers(records: Iterable[TurnRecord]) -> Percentiles:
    return percentiles(record.answer_ms for record in records if is_timed(record))


def _stop_ms(record: TurnRecord) -> float | None:
    return record.barge_in.stop_ms if record.barge_in else None


def _link(call: RecordingEntry) -> str:
    return f"{quote(call.folder)}/{REPORT}" if call.folder else ""


def turn_address(call: RecordingEntry, turn: int) -> str:
    return f"{_link(call)}#turn-{turn}" if call.folder else ""


def _spread(result: CallSet) -> Section:
    summary, records = result.summary, result.records
    measures = {"wait for the answer": summary.answer_ms}
    if summary.filler_turns:
        measures["wait for any sound"] = summary.latency_ms
    measures |= {"stop for a barge-in": summary.stop_ms, "longest silence in a reply": summary.dead_air_ms}
    ranks = ("p50", "p90", "p95", "p99")
    rows = [
        [name, *(figure(one, rank) for rank in ranks), str(one.n)] for name, one in measures.items() if one.n
    ]
    counts = {
        "Unanswered": sum(map(is_lost, records)),
        "Closing words, which needed no reply": summary.closing_turns,
        "Cut-offs, where the agent spoke before the caller had finished": summary.early_reply_turns,
        "Barge-ins that stopped the agent": summary.barge_ins,
        f"Dead air of over {_DEAD_AIR_MS // 1000} s in the reply": sum(
            (one.dead_air_ms or 0) > _DEAD_AIR_MS for one in records
        ),
    }
    shares = [[name, str(count), f"{count / max(len(records), 1):.0%}"] for name, count in counts.items()]
    width_ms = 50 * max(round((summary.answer_ms.p99 or 0) / _BINS / 50), 1)
    bins = Counter(
        min(int(one.answer_ms // width_ms), 2 * _BINS) for one in records if one.answer_ms is not None
    )
    points = [((index + 0.5) * width_ms, bins[index]) for index in range(max(bins, default=-1) + 1)]
    return Section(
        "The spread",
        [
            Table(["ms", *ranks, "n"], rows),
            Paragraph(wording.TOO_FEW, "quiet"),
            Plot("wait for the answer, ms", "turns", [Series(f"turns in each {width_ms} ms", points)]),
            Table([f"of {counted(len(records), 'turn')}", "turns", "share"], shares),
        ],
    )


def _by_day(calls: Iterable[RecordingEntry], turns: dict[int | None, list[TurnRecord]]) -> list[Section]:
    by_day: dict[date, list[RecordingEntry]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.day):
        by_day[call.day].append(call)
    if not by_day:
        return []
    records = {day: [one for call in own for one in turns[call.call]] for day, own in by_day.items()}
    rows = [[day.isoformat(), str(len(own)), *_figures(records[day])] for day, own in by_day.items()]
    first, answers = min(by_day), {day: _answers(own) for day, own in records.items()}
    series = [
        Series(
            rank,
            [
                ((day - first).days, value)
                for day, one in answers.items()
                if (value := getattr(one, rank)) is not None
            ],
        )
        for rank in ("p50", "p95")
    ]
    blocks: list[Table | Plot | Paragraph] = [Table(["day", "calls", *_COLUMNS], rows[-_MAX_DAYS:])]
    if len(rows) > 1:
        blocks.append(Plot(f"days since {first.isoformat()}", "wait for the answer, ms", series))
    if unnamed := sum(not call.dated_by_name for own in by_day.values() for call in own):
        blocks.append(
            Paragraph(f"With no date in the name, the file's time dates {counted(unnamed, 'call')}.", "quiet")
        )
    earlier = [Table(["day", "calls", *_COLUMNS], rows[:-_MAX_DAYS])] if rows[:-_MAX_DAYS] else []
    return [Section("By day", blocks), Section("Earlier days", earlier, True)]


def _listing(title: str, items: Sequence[tuple[RecordingEntry, str]], page_only: bool = False) -> Section:
    if not items:
        return Section(title, [])
    rows = [[PageLink(call.source, _link(call)), text] for call, text in items]
    if page_only:
        return Section(title, [Table(["call", ""], rows, (0, 1))], True, folded=len(rows) > _WORST)
    return Section(title, [Paragraph(f"{source}: {text}", "caveat") for source, text in rows])


def _caveats(result: CallSet) -> list[str]:
    manifest, summary, found = result.manifest, result.summary, []
    if result.unreadable:
        found.append(
            f"{counted(len(result.unreadable), 'file')} could not be measured, and had no part in this."
        )
    if len(result.calls) < manifest.recording_count:
        found.append(
            f"It was stopped after {len(result.calls)} of {counted(manifest.recording_count, 'call')}. "
            "Run the same command again to resume."
        )
    # The same warning differs from call to call only after its first clause.
    kinds = Counter(kind for call in result.calls for kind in {_first_clause(text) for text in call.warnings})
    found += [
        f"{kind}, in {counted(count, 'call')}. The page lists them."
        for kind, count in kinds.most_common(_MAX_LISTED)
    ]
    if summary.doubted_turns:
        found.append(
            f"{summary.doubted_turns} of {counted(summary.turns, 'turn')} are in doubt. "
            "They are in the figures, and the page says why."
        )
    return [*found, *manifest.notes]


def _first_clause(text: str) -> str:
    return text.partition(",")[0].partition(":")[0].partition(".")[0]
