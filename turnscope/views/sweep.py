"""What a sweep found."""

from turnscope.core.phrases import counted
from turnscope.instrumentation.stats.percentiles import MIN_SAMPLES
from turnscope.judging.failures import sweep_errors
from turnscope.judging.sweep import BEST, Point, Sweep
from turnscope.views import wording
from turnscope.views.advice import grade_of
from turnscope.views.document import Document, PageLink, Paragraph, Section, Table, Tile, page_address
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
    runs = [
        (number, PageLink(run.folder.name, page_address(run.folder, sweep.folder)))
        for number, run in sweep.runs
    ]

    def address(point: Point) -> str:
        return next(link.href for number, link in runs if number == point.number)

    def label(point: Point) -> str:
        """With several keys, their names would not fit."""
        values = [described({key: value}).partition("=")[2] for key, value in point.changes.items()]
        return described(point.changes) if len(keys) == 1 else ", ".join(values)

    rows = [
        [
            PageLink(f"Setting {point.number}", address(point)),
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
        own = (point for point in points if point.frontier == frontier and point.median_ms is not None)
        chosen = sorted(own, key=lambda point: point.median_ms or 0)
        places = [(point.median_ms or 0, 100 * (point.early_reply_share or 0)) for point in chosen]
        return Series(
            name, places, frontier, labels=list(map(label, chosen)), links=list(map(address, chosen))
        )

    chart = Plot(
        "median latency, ms",
        "% of turns with an early reply",
        [series("the frontier", True), series("the rest", False)],
        limits=[("the limit", 100 * float(share))] if (share := manifest.limits.get("early_replies")) else [],
    )
    named = f" Each point is labelled with its {' and '.join(keys)}." * (len(keys) > 1)
    note = Paragraph(
        f"On the frontier, no other setting is both as quick and as seldom early.{named}", "quiet"
    )
    caveats = (
        [f"Simulated: {', '.join(simulated)}. These delays were set, not met."]
        if (simulated := manifest.simulated)
        else []
    )
    if manifest.status != "complete":
        caveats.append(f"The sweep is not finished. To go on, repeat the command with --out {sweep.folder}")
    if near := [str(point.number) for point in points if point.near_best]:
        caveats.append(
            f"The best cannot be told from setting {' or '.join(near)}. More rounds or inputs would tell."
        )
    if any(point.doubtful for point in points):
        caveats.append(
            "Some runs are in doubt, as their audio was late. Close other programs and sweep again."
        )
    grade, verdict, tiles = "bad", f"No setting meets {limits}.", []
    step = "Try other values with --vary, or ease the limits with --limit."
    if best := sweep.best:
        grade, meaning = grade_of(best.median_ms or 0)
        verdict = (
            f"Best with {limits}: {described(best.changes)}, at a median of {ms(best.median_ms)} ms, "
            f"which is {meaning}."
        )
        step = f"Set {described(best.changes)}."
        step += f" The best is written to {sweep.folder / BEST}" * (sweep.folder / BEST).exists()
        tiles = [
            Tile("The best's median wait", ms(best.median_ms), "ms", address(best)),
            Tile("Its cut-offs", f"{best.early_reply_share or 0:.0%}", f"of {best.summary.turns} turns"),
        ]
    if errors := sweep_errors(sweep):
        grade, verdict = "bad", f"Turns went unanswered in {counted(len(errors), 'run')}. {verdict}"
    failures = Section("What failed", [Paragraph(f"{one.rstrip('.')}.") for one in errors[:_MAX_ERRORS]])
    listed = [[link, described(manifest.combinations[number - 1])] for number, link in runs]
    sections = [
        Section("Latency against early replies", [chart, table, note]),
        Section("Every run", [Table(["run", "settings"], listed, (0, 1))], page_only=True, folded=True),
    ]
    title, advice = wording.title(manifest, sweep.folder), Section("What to change", [Paragraph(step)])
    return Document(title, verdict, sections, caveats, grade, advice, tiles, [failures])


def _remarks(point: Point, sweep: Sweep) -> str:
    applies = {
        "best": sweep.best is not None and sweep.best.number == point.number,
        "frontier": point.frontier,
        "over limit": not all(one.met for one in point.limits),
    }
    return ", ".join(word for word, does in applies.items() if does)
