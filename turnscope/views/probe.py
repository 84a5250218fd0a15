"""What a probe found."""

import json
from collections.abc import Iterator, Mapping

from turnscope.core.phrases import counted
from turnscope.instrumentation.stats.percentiles import Percentiles
from turnscope.instrumentation.stats.probe_summary import Group, grouped
from turnscope.results.probe import Probe
from turnscope.views import wording
from turnscope.views.document import Document, Paragraph, Section, Table
from turnscope.views.html.charts import Plot, Ranges, Series
from turnscope.views.wording import figure, ms, with_interval

_STATISTICS = ("mean", "p50", "p90", "p95", "p99")
_HEADLINES = {
    "first_text_ms": "to the first speakable text",
    "final_ms": "from speech end to the final transcript",
    "first_audible_ms": "to the first audible sample",
    "latency_ms": "from speech end to the first audible sample",
}
_MAX_PROMPTS_IN_TERMINAL = 12


def probe_document(probe: Probe) -> Document:
    summary = probe.summary
    caveats = list(summary.warnings)
    if probe.manifest.status != "complete":
        caveats.append("The probe was cut short. These are the requests that it got through.")
    sections = [*_ranking(probe), *_charts(probe)]
    for group in summary.groups:
        sections += _group(group, summary.headline)
    counts = (
        f"{summary.requests} measured, {summary.failed} failed, {summary.warmup} warm-up, "
        f"{summary.retries} retries" + (f", {summary.left_out} left out" if summary.left_out else "")
    )
    errors = [Paragraph(f"{count} x {error}", "caveat") for error, count in summary.errors.items()]
    sections.append(Section("Requests", [Paragraph(counts), *errors, Paragraph(wording.TOO_FEW, "quiet")]))
    asked = [
        [target["name"], name, value if isinstance(value, str) else json.dumps(value)]
        for target in probe.manifest.targets
        for name, value in target.items()
        if value not in (None, {}) and name != "name"
    ]
    sections.append(Section("What was asked", [Table(["target", "key", "value"], asked, (0, 1, 2))], True))
    return Document(wording.title(probe.manifest, probe.folder), _verdict(probe), sections, caveats)


def _verdict(probe: Probe) -> str:
    summary = probe.summary
    group = next((group for group in summary.groups if group.figures[summary.headline].n), None)
    if group is None:
        return "No request gave an answer to time."
    wait = _HEADLINES[summary.headline]
    places = [place for place in summary.ranking if place.level == group.level]
    if not places or places[0].median is None:
        return (
            f"{group.target} took a median of {ms(group.figures[summary.headline].p50)} ms {wait}, "
            f"{group.level}."
        )
    if places[0].verdict == "fastest":
        return (
            f"{places[0].target} is fastest: a median of {ms(places[0].median.estimate)} ms {wait}, "
            f"{group.level}."
        )
    tied = " and ".join(place.target for place in places if place.verdict == places[0].verdict)
    return f"{places[0].verdict.capitalize()} between {tied}, {wait}."


def _ranking(probe: Probe) -> Iterator[Section]:
    summary = probe.summary
    for level in dict.fromkeys(place.level for place in summary.ranking):
        places = [place for place in summary.ranking if place.level == level]
        rows = [
            [
                f"{one.rank}. {one.target}",
                with_interval(one.median),
                with_interval(one.behind, signed=True),
                one.verdict,
            ]
            for one in places
        ]
        table = Table(["target", "median (95%)", "behind the first", ""], rows, (0, 3))
        chart = Ranges(
            f"median {summary.headline}", [(one.target, one.median) for one in places if one.median]
        )
        yield Section(f"Ranking by {summary.headline}, {level}", [table, chart])


def _rows(spreads: Mapping[str, Percentiles]) -> list[list[str]]:
    return [
        [name, *(figure(values, statistic, fine=True) for statistic in _STATISTICS), str(values.n)]
        for name, values in spreads.items()
        if values.n
    ]


def _group(group: Group, headline: str) -> Iterator[Section]:
    title = f"{group.target}, {group.level}"
    apart = {f"{headline}, {name} connection": values for name, values in group.by_connection.items()}
    facts = [
        f"{counted(group.requests, 'request')}, {group.failed} failed",
        f"up to {group.most_in_flight} in flight",
    ]
    facts += [f"{group.requests_per_s:g} a second"] if group.requests_per_s else []
    shares = {
        "word error rate": group.wer,
        "early replies": group.early_reply_share,
        "with underruns": group.underrun_share,
    }
    facts += [f"{name} {share:.1%}" for name, share in shares.items() if share is not None]
    blocks: list[Paragraph | Table] = [Paragraph("; ".join(facts))]
    if rows := _rows(group.figures | (apart if len(apart) > 1 else {})):
        blocks.insert(0, Table(["", *_STATISTICS, "n"], rows))
    yield Section(title, blocks)
    for name in (
        [headline, *(name for name in group.figures if name != headline)] if len(group.by_prompt) > 1 else ()
    ):
        if rows := _rows({prompt: figures[name] for prompt, figures in group.by_prompt.items()}):
            long = name != headline or len(rows) > _MAX_PROMPTS_IN_TERMINAL
            if name.endswith("_ms") and name not in ("connect_ms", "queue_ms"):
                yield Section(f"{title}: {name} by prompt", [Table(["", *_STATISTICS, "n"], rows)], long)
    if group.server:
        yield Section(
            f"{title}: the server's own figures", [Table(["", *_STATISTICS, "n"], _rows(group.server))], True
        )


def _charts(probe: Probe) -> Iterator[Section]:
    headline = probe.summary.headline
    timed = [record for record in probe.records if record.timed and getattr(record, headline) is not None]
    shares, in_order = [], []
    for name, records in grouped(timed, lambda record: f"{record.target}, {record.name}").items():
        values = sorted(getattr(record, headline) for record in records)
        shares.append(
            Series(
                name, [(one, 100 * n / len(values)) for n, one in enumerate(values, 1)], dots=len(values) < 5
            )
        )
        in_order.append(
            Series(name, [(one.start_ms / 1000, getattr(one, headline)) for one in records], joined=False)
        )
    if not timed:
        return
    yield Section("Distribution", [Plot(headline, "% of requests within it", shares)])
    yield Section("Request by request", [Plot("seconds into the probe", headline, in_order)])
    groups = [group for group in probe.summary.groups if group.figures[headline].n]
    if sizes := probe.manifest.settings.get("probe", {}).get("input_tokens"):
        series = [
            Series(
                f"{group.target}, {group.level}",
                [
                    (size, median)
                    for size in sorted(sizes)
                    if (own := group.by_prompt.get(f"{size} tokens"))
                    and (median := own["ttft_ms"].p50) is not None
                ],
            )
            for group in groups
        ]
        yield Section(
            "First token by context", [Plot("input tokens asked for", "median ttft_ms", series, True)]
        )
    levels = {record.name: record for record in timed}
    if len({record.rate or record.concurrency for record in timed}) > 1:
        lines: dict[str, list[tuple[float, float]]] = {}
        for group in groups:
            level = levels[group.level]
            for statistic in ("p50", "p95"):
                point = (level.rate or level.concurrency or 1, getattr(group.figures[headline], statistic))
                lines.setdefault(f"{group.target}, {level.connection}, {statistic}", []).append(point)
        across = "requests a second" if timed[0].rate else "requests at once"
        yield Section(
            "Under load", [Plot(across, headline, [Series(n, sorted(p)) for n, p in lines.items()], True)]
        )
