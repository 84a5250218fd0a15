"""What a load run found."""

from turnscope.core.phrases import counted
from turnscope.judging.capacity import Capacity, LevelResult
from turnscope.load.folder import Load
from turnscope.views import wording
from turnscope.views.budgets import budget_section
from turnscope.views.document import Document, Paragraph, Section, Table
from turnscope.views.html.charts import Plot, Series
from turnscope.views.wording import figure, ms

_WHY = {
    "slow": "the agent is too slow",
    "fails": "turns or calls fail",
    "saturated": "the harness is saturated, so the agent may carry more",
    "lost calls": "calls were lost with their worker",
    "unfinished": "the run was cut short",
}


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
            str(one.calls),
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
            str(one.calls),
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
    columns = ["calls", "p50", "p90", "p95", "p99", "timed", "early", "lost calls", ""]
    default = [
        Paragraph(
            "No budget was given, so each level is held to 1.25 times the first, and no failure.", "quiet"
        )
    ]
    budgets = budget_section([verdict for one in levels for verdict in one.budgets], manifest.jaeger_ui)
    sections = [
        Section(
            "Latency by level, ms",
            [
                Table(columns, by_level, (8,)),
                Paragraph(wording.TOO_FEW, "quiet"),
                Plot("calls at once", "latency, ms", latency, True),
            ],
        ),
        Section(
            "Stages, median ms",
            [Table(["calls", *stages], by_stage, ()), Plot("calls at once", "median ms", staged, True)],
            stages == ["other"],
        ),
        _machine(load),
        Section(budgets.title, [*default, *budgets.blocks] if capacity.default_budget else budgets.blocks),
    ]
    caveats = (
        [f"Simulated: {', '.join(manifest.simulated)}. These delays were set, not met."]
        if manifest.simulated
        else []
    )
    for one in levels:
        if one.health and not one.health.valid:
            caveats.append(
                f"At {counted(one.calls, 'call')} the harness was saturated: "
                f"{'; '.join(one.health.reasons)}. Use more --processes, or --ray."
            )
        if one.summary.blame:
            caveats.append(
                f"At {counted(one.calls, 'call')}, no answer: {wording.blame_phrase(one.summary)}."
            )
        if one.errors:
            caveats.append(
                f"At {one.calls} calls, {one.lost_calls} were lost and {one.failed_calls} failed: "
                f"{'; '.join(one.errors[:3])}."
            )
    return Document(
        wording.title(manifest, load.folder), _verdict(capacity), sections, [*caveats, *manifest.notes]
    )


def _verdict(capacity: Capacity) -> str:
    first_bad = next((level for level in capacity.levels if level.result != "holds"), None)
    sentence = (
        f"{counted(capacity.most_calls, 'call')} at once met the budget"
        if capacity.most_calls
        else "No level met the budget"
    )
    sentence += (
        f". At {first_bad.calls}, {_WHY[first_bad.result]}." if first_bad else ", and that is the most tried."
    )
    if capacity.gives_way not in (None, "other"):
        sentence += f" The first stage to give way is {capacity.gives_way}."
    return sentence


def _machine(load: Load) -> Section:
    gpu = any(one.resources and one.resources.gpu_percent is not None for one in load.capacity.levels)
    names = {"cpu_percent": "CPU %", "machine_cpu_percent": "machine %", "memory_mb": "MB"}
    names |= {"gpu_percent": "GPU %", "gpu_memory_mb": "GPU MB"} if gpu else {}
    rows = [
        [
            str(one.calls),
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
    return Section(
        "The harness", [Table(["calls", *names.values(), "lag p99 ms", "age p99 ms"], rows, ()), note]
    )
