"""What a load run found."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from turnscope.core.phrases import counted
from turnscope.instrumentation.stats.summary import is_lost
from turnscope.judging.capacity import Capacity, LevelResult
from turnscope.results.call_set import CallSet
from turnscope.results.load import LoadManifest
from turnscope.views import wording
from turnscope.views.advice import grade_of
from turnscope.views.budgets import budget_section
from turnscope.views.call_set import COLUMNS, figures
from turnscope.views.document import Document, PageLink, Paragraph, Section, Table, Tile
from turnscope.views.html.charts import Plot, Series
from turnscope.views.links import Links
from turnscope.views.summary import no_answer_tile, slowest_turns
from turnscope.views.wording import figure, ms

_WHY = {
    "slow": "the agent is too slow",
    "fails": "turns or calls fail",
    "saturated": "the harness is saturated, so the agent may carry more",
    "lost calls": "calls were lost with their worker",
    "unfinished": "the run was cut short",
}
_REMEDIES = {
    "lost calls": "Find out why the worker died, and run it again.",
    "unfinished": "Run it again, to its end.",
    "fails": "Start with the failures, which are listed with their causes.",
}
# At such a level, the figures say nothing sure of the agent.
_UNJUDGED = ("saturated", "lost calls", "unfinished")
_VISIBLE_MS = 10
# Of a machine's cores, and of one worker's core.
_FULL_PERCENT, _IDLE_PERCENT = 90, 50


def level_line(level: LevelResult) -> str:
    latency = level.summary.answer_ms
    return (
        f"{counted(level.calls, 'call')}: p50 {ms(latency.p50)} ms, p95 {ms(latency.p95)} ms, {level.result}"
    )


def load_document(together: Document, load: CallSet, capacity: Capacity, links: Links) -> Document:
    """`together` is that of all its calls, whatever their level."""
    assert isinstance(load.manifest, LoadManifest)
    levels, calls, workers = capacity.levels, load.by("level"), load.manifest.workers
    by_level = [
        [
            PageLink(counted(one.calls, "call"), f"#level-{one.calls}"),
            *figures(calls[one.calls].records, links),
            str(one.lost_calls),
            one.result,
        ]
        for one in levels
    ]
    stages = list(dict.fromkeys(stage for one in levels for stage in one.summary.stages))
    by_stage = [
        [
            counted(one.calls, "call"),
            *(figure(own, "p50") if (own := one.summary.stages.get(stage)) else "-" for stage in stages),
        ]
        for one in levels
    ]
    staged = [
        Series(stage, [(one.calls, own.p50 or 0) for one in levels if (own := one.summary.stages.get(stage))])
        for stage in stages
    ]
    staged = [series for series in staged if max(ms for _, ms in series.points) >= _VISIBLE_MS]
    columns = ["level", *COLUMNS, "lost calls", ""]
    last = len(columns) - 1
    default = [
        Paragraph(
            "No budget was given, so each level is held to 1.25 times the first, and no failure.", "quiet"
        )
    ]
    verdicts = [verdict for one in levels for verdict in one.budgets]
    unjudged = [f"{one.calls} at once" for one in levels if one.result in _UNJUDGED]
    budgets = budget_section(verdicts, load.manifest.jaeger_ui, links, unjudged)
    sections = [
        Section(
            "The wait by level, ms"
            + ", in the turns that were answered" * bool(load.summary.standings["lost"]),
            [Table(columns, by_level, (0, last), terms=(last,)), _wait_chart(levels, calls, links)],
            anchor="levels",
        ),
        replace(budgets, blocks=[*default * capacity.default_budget, *budgets.blocks]),
        Section(
            "Stages, median ms",
            [Table(["level", *stages], by_stage), Plot("calls at once", "median ms", staged, True)]
            if load.summary.is_split
            else [],
        ),
        _machine(load.manifest, levels),
        *(_worst_turns(level, own, links) for level, own in calls.items()),
    ]
    caveats = [
        f"At {counted(one.calls, 'call')} the harness was saturated: "
        f"{'; '.join(one.health.reasons)}. {_more_room(one, workers)}"
        for one in levels
        if one.health and not one.health.valid
    ]
    held = next((one for one in levels if one.calls == capacity.most_calls), None)
    first_bad = next((one for one in levels if one.result != "holds"), None)
    tiles = [Tile("Most calls that held", str(held.calls) if held else "-", "at once", "#budgets")]
    if shown := held or first_bad:
        name, waits = counted(shown.calls, "call"), shown.summary.answer_ms
        tiles.append(Tile(f"Median wait at {name}", figure(waits, "p50"), "ms", f"#level-{shown.calls}"))
    slow = not held and first_bad and first_bad.result == "slow"
    return replace(
        together,
        verdict=_verdict(capacity, held, first_bad),
        sections=sections,
        caveats=[*wording.simulated(load.manifest.simulated), *caveats, *load.manifest.notes],
        grade=grade_of(held.summary.answer_ms.p50 or 0)[0] if held else "bad" if slow else "fair",
        advice=Section(
            "What to change", [Paragraph(_next_step(capacity, first_bad, workers), has_terms=True)]
        ),
        tiles=[*tiles, no_answer_tile(load.summary)],
    )


def _verdict(capacity: Capacity, held: LevelResult | None, first_bad: LevelResult | None) -> str:
    if held:
        median_ms = held.summary.answer_ms.p50 or 0
        sentence = (
            f"{counted(held.calls, 'call')} at once met the budget, with a median wait of "
            f"{ms(median_ms)} ms, which is {grade_of(median_ms)[1].partition(':')[0]}."
        )
    elif all(one.result in _UNJUDGED for one in capacity.levels):
        sentence = "No level could be judged."
    elif all(one.result in ("slow", "fails") for one in capacity.levels):
        sentence = "No level met the budget."
    else:
        sentence = "The lowest level did not hold, so no capacity is claimed."
    sentence += (
        f" At {first_bad.calls}, {_WHY[first_bad.result]}." if first_bad else " That is the most tried."
    )
    if capacity.gives_way not in (None, "other"):
        sentence += f" The first stage to give way is {capacity.gives_way}."
    return sentence


def _next_step(capacity: Capacity, first_bad: LevelResult | None, workers: int) -> str:
    if first_bad is None:
        return "Nothing gave way. Try more with --calls."
    if first_bad.result == "saturated":
        return f"{_more_room(first_bad, workers)} Then run it again."
    if first_bad.result != "slow":
        return _REMEDIES[first_bad.result]
    if capacity.gives_way not in (None, "other"):
        return f"Add capacity for {capacity.gives_way} first, as it is the stage that grows with the load."
    return "No one stage clearly grew with the load. Time a single call for what to change."


def _more_room(level: LevelResult, workers: int) -> str:
    """What would help a saturated harness."""
    used = level.resources
    if used and used.machine_cpu_percent >= _FULL_PERCENT:
        full = f"The machine was at {ms(used.machine_cpu_percent)}% CPU"
        if used.cpu_percent < _IDLE_PERCENT * min(workers, level.calls):
            return f"{full} and the harness at {ms(used.cpu_percent)}% of a core, so close other programs."
        return f"{full}, so add machines with --ray."
    if level.calls <= workers:
        return "Each call already had a worker to itself, so use a quieter or faster machine."
    return "Give the harness more room with --processes or --ray."


def _wait_chart(levels: Sequence[LevelResult], calls: Mapping[int, CallSet], links: Links) -> Plot:
    """A level that lost turns is marked, since its answers alone may lie under a budget that it missed."""
    waits = {one.calls: one.summary.answer_ms for one in levels}
    series = [
        Series(rank, [(level, getattr(one, rank)) for level, one in waits.items() if one.n])
        for rank in ("p50", "p95")
    ]
    lost = {level: turns for level in waits if (turns := list(filter(is_lost, calls[level].records)))}
    marks = Series(
        "with no answer, which these waits leave out",
        [(level, waits[level].p95 or 0) for level in lost],
        joined=False,
        labels=[f"and {len(turns)} with no answer" for turns in lost.values()],
        links=[links.turn(turns[0]).href for turns in lost.values()],
        colour="var(--bad)",
    )
    budgets = (one for level in levels for one in level.budgets if one.budget.startswith("latency."))
    limits = {f"budget: {one.budget}": one.limit for one in budgets}
    return Plot("calls at once", "wait, ms", [*series, marks], True, list(limits.items()))


def _worst_turns(level: int, calls: CallSet, links: Links) -> Section:
    section = slowest_turns(f"The slowest turns at {counted(level, 'call')}", calls.records, links)
    return replace(
        section,
        blocks=section.blocks or [Paragraph("None was answered.")],
        page_only=True,
        anchor=f"level-{level}",
    )


def _machine(manifest: LoadManifest, levels: Sequence[LevelResult]) -> Section:
    gpu = any(one.resources and one.resources.gpu_percent is not None for one in levels)
    names = {"cpu_percent": "CPU %", "machine_cpu_percent": "machine %", "memory_mb": "MB"}
    names |= {"gpu_percent": "GPU %", "gpu_memory_mb": "GPU MB"} if gpu else {}
    rows = [
        [
            counted(one.calls, "call"),
            *(ms(getattr(one.resources, name, None)) for name in names),
            *(
                f"{getattr(one.health, name):g}" if one.health else "-"
                for name in ("pacing_lag_p99_ms", "frame_age_p99_ms")
            ),
        ]
        for one in levels
    ]
    where = counted(manifest.workers, "Ray worker" if manifest.on_ray else "worker")
    note = Paragraph(
        f"On {where}. CPU is the workers' mean, with 100 for one core; MB is their peak.", "quiet"
    )
    return Section("The harness", [Table(["level", *names.values(), "lag p99 ms", "age p99 ms"], rows), note])
