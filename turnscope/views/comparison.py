"""What a comparison found."""

from turnscope.core.phrases import counted
from turnscope.judging.compare import ENOUGH, Comparison, GroupComparison
from turnscope.views.document import Document, Paragraph, Section, Table
from turnscope.views.html.charts import Ranges
from turnscope.views.wording import figure, ms, with_interval

_MAX_DIFFERENCES = 40


def comparison_document(comparison: Comparison) -> Document:
    sections = [_group(group, comparison) for group in comparison.groups]
    rows = [
        [key, *("-" if value is None else str(value) for value in values)]
        for key, values in comparison.differences.items()
    ]
    more = [Paragraph(f"And {len(rows) - _MAX_DIFFERENCES} more; --json has them all.", "quiet")]
    table = Table(["", "A", "B"], rows[:_MAX_DIFFERENCES], (0, 1, 2))
    same = Paragraph("Nothing: the settings, inputs, versions and hardware are the same.")
    sections.append(
        Section("What differs", [table, *more * (len(rows) > _MAX_DIFFERENCES)] if rows else [same])
    )
    caveats = list(comparison.warnings)
    if comparison.too_few:
        fewest = min(group.n for group in comparison.groups)
        caveats.append(
            f"Too few samples: with {fewest}, only a large change can be seen. Use at least {ENOUGH}, "
            "and 30 if you can."
        )
    for kind, remark in (
        ("hardware.", "The runs were on different hardware."),
        ("inputs.", "The runs' inputs differ."),
    ):
        caveats += [remark] if any(key.startswith(kind) for key in comparison.differences) else []
    shown = next((group for group in comparison.groups if group.regression), comparison.groups[0])
    verdict = (
        _sentence(shown, comparison) if shown.regression or len(comparison.groups) == 1 else "No regression."
    )
    return Document(f"Turnscope compare · A: {comparison.a} · B: {comparison.b}", verdict, sections, caveats)


def _sentence(group: GroupComparison, comparison: Comparison) -> str:
    where = f" at {group.name}" if group.name else ""
    if group.verdict == "fails more":
        stage = f", in {group.stage}" if group.stage else ""
        counts = [f"{failed} of {count}" for failed, count in zip(group.failed, group.counts, strict=True)]
        return (
            f"Regression{where}: {counts[1]} failed or got no answer in B{stage}, against {counts[0]} in A."
        )
    if group.verdict == "too few samples":
        return "Too few samples to compare."
    total = (
        f"{comparison.total} changed by "
        f"{with_interval(group.changes[comparison.total].difference, signed=True)} ms"
    )
    if group.regression and group.stage:
        return (
            f"Regression in {group.stage}{where}, "
            f"by {ms(group.changes[group.stage].difference.estimate)} ms: {total}."
        )
    if group.regression:
        return f"Regression{where}: {total}."
    if group.verdict == "faster":
        return f"No regression, and B is faster: {total}."
    return f"No regression beyond noise and the {comparison.margin_ms:g} ms margin: {total}."


def _group(group: GroupComparison, comparison: Comparison) -> Section:
    rows = [
        [
            name,
            *(figure(side, p) for p in ("p50", "p95") for side in (one.a, one.b)),
            with_interval(one.difference, signed=True),
        ]
        for name, one in group.changes.items()
    ]
    method = (
        f"{counted(group.n, 'pair')} of the same input"
        if group.paired
        else "Not paired, as the inputs differ"
    )
    failed = (
        f"Failed or unanswered: {group.failed[0]} of {group.counts[0]} in A, "
        f"{group.failed[1]} of {group.counts[1]} in B."
    )
    chart = Ranges(
        "B less A in ms, with 95% intervals", [(name, one.difference) for name, one in group.changes.items()]
    )
    table = Table(["ms", "A p50", "B p50", "A p95", "B p95", "B less A (95%)"], rows)
    verdicts = [Paragraph(_sentence(group, comparison), "strong")] if len(comparison.groups) > 1 else []
    return Section(
        group.name or "A against B", [table, Paragraph(f"{method}. {failed}", "quiet"), *verdicts, chart]
    )
