"""What a sweep found."""

from turnscope.instrumentation.stats.percentiles import MIN_SAMPLES
from turnscope.judging.failures import sweep_errors
from turnscope.judging.sweep import BEST, Point, Sweep
from turnscope.views import wording
from turnscope.views.document import Document, Paragraph, Section, Table
from turnscope.views.html.charts import Plot, Series
from turnscope.views.wording import ms

_MAX_ERRORS = 3


def described(changes: dict[str, object]) -> str:
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in changes.items()
    )


def sweep_document(sweep: Sweep) -> Document:
    manifest, points = sweep.manifest, sweep.points
    limits = " and ".join(
        f"{name} within {float(limit):{',g' if '.' in name else '.1%'}}"
        for name, limit in manifest.limits.items()
    )
    keys = list(manifest.combinations[0])
    rows = [
        [
            str(point.number),
            *(described({key: point.changes[key]}).partition("=")[2] for key in keys),
            "endless" if point.median_ms is None else ms(point.median_ms),
            "endless"
            if point.p95_ms is None
            else ms(point.p95_ms) + ("*" if point.summary.turns < MIN_SAMPLES["p95"] else ""),
            f"{point.early_reply_share or 0:.0%}",
            f"{point.summary.latency_ms.n}/{point.summary.turns}",
            _remarks(point, sweep),
        ]
        for point in points
    ]
    table = Table(
        ["", *keys, "p50 ms", "p95 ms", "early", "timed", ""], rows, (*range(len(keys) + 1), len(keys) + 5)
    )

    def series(name: str, frontier: bool) -> Series:
        chosen = sorted(
            (point.median_ms, 100 * (point.early_reply_share or 0), str(point.number))
            for point in points
            if point.frontier == frontier and point.median_ms is not None
        )
        return Series(
            name, [(x, y) for x, y, _ in chosen], joined=frontier, labels=[label for _, _, label in chosen]
        )

    chart = Plot(
        "median latency, ms",
        "% of turns with an early reply",
        [series("the frontier", True), series("the rest", False)],
    )
    note = Paragraph("On the frontier, no other setting is both as quick and as seldom early.", "quiet")
    caveats = (
        [f"Simulated: {', '.join(simulated)}. These delays were set, not met."]
        if (simulated := manifest.simulated)
        else []
    )
    if manifest.status != "complete":
        caveats.append(f"The sweep is not finished. To go on, repeat the command with --out {sweep.folder}")
    caveats += [f"{error.rstrip('.')}." for error in sweep_errors(sweep)[:_MAX_ERRORS]]
    if near := [str(point.number) for point in points if point.near_best]:
        caveats.append(
            f"The best cannot be told from setting {' or '.join(near)}. More rounds or inputs would tell."
        )
    if any(point.doubtful for point in points):
        caveats.append(
            "Some runs are in doubt, as their audio was late. Close other programs and sweep again."
        )
    verdict = f"No setting meets {limits}."
    if sweep.best:
        verdict = (
            f"Best with {limits}: {described(sweep.best.changes)}, "
            f"at a median of {ms(sweep.best.median_ms)} ms."
        )
    written = (
        [Paragraph(f"The best is written to {sweep.folder / BEST}")] if (sweep.folder / BEST).exists() else []
    )
    section = Section("Latency against early replies", [chart, table, note, *written])
    return Document(wording.title(manifest, sweep.folder), verdict, [section], caveats)


def _remarks(point: Point, sweep: Sweep) -> str:
    applies = {
        "best": sweep.best is not None and sweep.best.number == point.number,
        "frontier": point.frontier,
        "over limit": not all(one.met for one in point.limits),
    }
    return ", ".join(word for word, does in applies.items() if does)
