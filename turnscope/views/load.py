"""What a load run found."""

import math
from dataclasses import replace

from turnscope.core.phrases import counted
from turnscope.experiments.load.folder import Load
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.summary import is_lost, judged
from turnscope.judging.budgets import answer_ms
from turnscope.judging.capacity import Capacity, LevelResult
from turnscope.results.reader import Run
from turnscope.views import wording
from turnscope.views.advice import grade_of
from turnscope.views.budgets import budget_section
from turnscope.views.call_page import render
from turnscope.views.document import Document, PageLink, Paragraph, Section, Table, Tile, write_file
from turnscope.views.html.charts import Plot, Series
from turnscope.views.html.page_audio import PageAudio
from turnscope.views.wording import figure, ms

_WHY = {
    "slow": "the agent is too slow",
    "fails": "turns or calls fail",
    "saturated": "the harness is saturated, so the agent may carry more",
    "lost calls": "calls were lost with their worker",
    "unfinished": "the run was cut short",
}
_REMEDIES = {
    "saturated": "Give the harness more room with --processes or --ray, and run it again.",
    "lost calls": "Find out why the worker died, and run it again.",
    "unfinished": "Run it again, to its end.",
    "fails": "Start with the failures, which are listed with their causes.",
}
# At such a level, the figures say nothing sure of the agent.
_UNJUDGED = ("saturated", "lost calls", "unfinished")
_WORST = 3
_VISIBLE_MS = 10


def level_line(level: LevelResult) -> str:
    latency = level.summary.answer_ms
    return (
        f"{counted(level.calls, 'call')}: p50 {ms(latency.p50)} ms, p95 {ms(latency.p95)} ms, {level.result}"
    )


def load_document(load: Load) -> Document:
    capacity, manifest = load.capacity, load.manifest
    levels = capacity.levels
    by_level = [
        [
            PageLink(counted(one.calls, "call"), f"#level-{one.calls}"),
            *(figure(one.summary.answer_ms, p) for p in ("p50", "p90", "p95", "p99")),
            f"{one.summary.latency_ms.n}/{one.summary.turns}",
            f"{one.summary.early_reply_share or 0:.0%}",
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
    latency = [
        Series(p, [(one.calls, v) for one in levels if (v := getattr(one.summary.answer_ms, p)) is not None])
        for p in ("p50", "p95")
    ]
    staged = [
        Series(stage, [(one.calls, own.p50 or 0) for one in levels if (own := one.summary.stages.get(stage))])
        for stage in stages
    ]
    staged = [series for series in staged if max(ms for _, ms in series.points) >= _VISIBLE_MS]
    columns = ["level", "p50", "p90", "p95", "p99", "timed", "early", "lost calls", ""]
    default = [
        Paragraph(
            "No budget was given, so each level is held to 1.25 times the first, and no failure.", "quiet"
        )
    ]
    verdicts = [verdict for one in levels for verdict in one.budgets]
    addresses = {record.request_id: _address(record) for record in _linked_turns(load)}
    unjudged = [f"{one.calls} at once" for one in levels if one.result in _UNJUDGED]
    budgets = budget_section(verdicts, manifest.jaeger_ui, addresses.__getitem__, unjudged)
    limits = {f"budget: {one.budget}": one.limit for one in verdicts if one.budget.startswith("latency.")}
    sections = [
        Section(
            "Latency by level, ms",
            [
                Table(columns, by_level, (0, 8)),
                Paragraph(wording.TOO_FEW, "quiet"),
                Plot("calls at once", "latency, ms", latency, True, list(limits.items())),
            ],
        ),
        replace(budgets, blocks=[*default * capacity.default_budget, *budgets.blocks]),
        Section(
            "Stages, median ms",
            [Table(["level", *stages], by_stage), Plot("calls at once", "median ms", staged, True)]
            if set(stages) - {"other"}
            else [],
        ),
        _machine(load),
        *(_worst_turns(load, one.calls) for one in levels),
    ]
    caveats = (
        [f"Simulated: {', '.join(manifest.simulated)}. These delays were set, not met."]
        if manifest.simulated
        else []
    )
    failures = []
    for one in levels:
        if one.health and not one.health.valid:
            caveats.append(
                f"At {counted(one.calls, 'call')} the harness was saturated: "
                f"{'; '.join(one.health.reasons)}. Use more --processes, or --ray."
            )
        if one.summary.blame:
            failures.append(
                f"At {counted(one.calls, 'call')}, no answer: {wording.blame_phrase(one.summary)}."
            )
        if one.errors:
            failures.append(
                f"At {one.calls} calls, {one.lost_calls} were lost and {one.failed_calls} failed: "
                f"{'; '.join(one.errors[:3])}."
            )
    held = next((one for one in levels if one.calls == capacity.most_calls), None)
    first_bad = next((one for one in levels if one.result != "holds"), None)
    lost = sum(map(is_lost, load.records))
    tiles = [Tile("Most calls that held", str(held.calls) if held else "-", "at once", "#budgets")]
    if shown := held or first_bad:
        name, waits = counted(shown.calls, "call"), shown.summary.answer_ms
        tiles.append(Tile(f"Median wait at {name}", figure(waits, "p50"), "ms", f"#level-{shown.calls}"))
    tiles.append(
        Tile("No answer", str(lost), f"of {counted(len(load.records), 'turn')}", "#failures" * bool(lost))
    )
    grade = grade_of(held.summary.answer_ms.p50 or 0)[0] if held else "fair"
    return Document(
        wording.title(manifest, load.folder),
        _verdict(capacity, held, first_bad),
        sections,
        [*caveats, *manifest.notes],
        "bad" if failures or (not held and first_bad and first_bad.result == "slow") else grade,
        Section("What to change", [Paragraph(_next_step(capacity, first_bad), has_terms=True)]),
        tiles,
        [Section("What failed", [Paragraph(one) for one in failures], anchor="failures")],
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


def _next_step(capacity: Capacity, first_bad: LevelResult | None) -> str:
    if first_bad is None:
        return "Nothing gave way. Try more with --calls."
    if first_bad.result != "slow":
        return _REMEDIES[first_bad.result]
    if capacity.gives_way not in (None, "other"):
        return f"Add capacity for {capacity.gives_way} first, as it is the stage that grows with the load."
    return "No one stage clearly grew with the load. Time a single call for what to change."


def _worst(load: Load, level: int) -> list[TurnRecord]:
    return sorted((one for one in judged(load.records) if one.calls == level), key=answer_ms)[::-1][:_WORST]


def _linked_turns(load: Load) -> list[TurnRecord]:
    blamed = {one.worst_request_id for level in load.capacity.levels for one in level.budgets}
    worst = [one for level in load.capacity.levels for one in _worst(load, level.calls)]
    return [*worst, *(one for one in load.records if one.request_id in blamed)]


def _address(record: TurnRecord) -> str:
    return f"calls/call-{record.call}.html#turn-{record.turn}"


def _worst_turns(load: Load, level: int) -> Section:
    rows = [
        [
            PageLink(f"Call {one.call}, turn {one.turn}", _address(one)),
            "no answer" if answer_ms(one) == math.inf else ms(one.answer_ms),
        ]
        for one in _worst(load, level)
    ]
    title = f"The worst turns at {counted(level, 'call')}"
    return Section(title, [Table(["where", "wait, ms"], rows)], page_only=True, anchor=f"level-{level}")


def write_call_pages(load: Load) -> None:
    """A page for each call that the load's own page links to. A load run keeps no audio."""
    for number in {record.call or 0 for record in _linked_turns(load)}:
        call, records = load.calls[number], [one for one in load.records if one.call == number]
        context = load.manifest.call_context(call)
        own = {
            "conversation_id": context.conversation_id,
            "epoch_ns": context.epoch_ns,
            "status": "complete" if call.status == "complete" else "stopped",
            "error": call.error,
            "health": load.manifest.health_by_level.get(call.calls),
            "summary": load.manifest.summarized(records),
        }
        run = Run(
            load.folder / f"call {number}, of {call.calls} at once",
            load.manifest.model_copy(update=own),
            records,
        )
        write_file(load.folder / "calls" / f"call-{number}.html", render(run, PageAudio(embed=False)))


def _machine(load: Load) -> Section:
    gpu = any(one.resources and one.resources.gpu_percent is not None for one in load.capacity.levels)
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
        for one in load.capacity.levels
    ]
    where = counted(load.manifest.workers, "Ray worker" if load.manifest.on_ray else "worker")
    note = Paragraph(
        f"On {where}. CPU is the workers' mean, with 100 for one core; MB is their peak.", "quiet"
    )
    return Section("The harness", [Table(["level", *names.values(), "lag p99 ms", "age p99 ms"], rows), note])
