"""Is B slower than A, beyond noise and a margin? And in which stage?"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnscope.core.errors import InputError
from turnscope.core.tables import dotted
from turnscope.instrumentation.records.request_record import KINDS, RequestRecord
from turnscope.instrumentation.records.turn_record import STAGES, Record, TurnRecord
from turnscope.instrumentation.stats import intervals
from turnscope.instrumentation.stats.intervals import Interval
from turnscope.instrumentation.stats.percentiles import Percentiles, percentiles
from turnscope.instrumentation.stats.probe_summary import grouped
from turnscope.instrumentation.stats.summary import is_timed, judged
from turnscope.judging.budgets import failing_stage
from turnscope.results.manifest import Header

# With fewer than this, only a large change can be told from noise.
ENOUGH = 10
_SIGNIFICANT = 0.05
# Pairing is used if it keeps this share of the smaller side.
_PAIRED_SHARE = 0.8


@dataclass(frozen=True)
class Sample:
    source: Hashable
    # Empty if it failed.
    figures: Mapping[str, float]
    failed_in: str | None = None


@dataclass(frozen=True)
class ComparedRun:
    folder: Path
    manifest: Header
    total: str
    # Whether the other figures are stages of the total, as in a call, or stand by themselves, as in a probe.
    staged: bool
    groups: Mapping[str, Sequence[Sample]]
    doubts: Sequence[str] = ()


class Change(Record):
    a: Percentiles
    b: Percentiles
    # B less A.
    difference: Interval


class GroupComparison(Record):
    name: str
    regression: bool
    stage: str | None
    verdict: str
    paired: bool
    n: int
    too_few: bool
    failed: tuple[int, int]
    counts: tuple[int, int]
    changes: dict[str, Change]


class Comparison(Record):
    regression: bool
    stage: str | None
    a: str
    b: str
    total: str
    margin_ms: float
    too_few: bool
    groups: list[GroupComparison]
    # By key, A's value and B's.
    differences: dict[str, tuple[Any, Any]]
    warnings: list[str]


def turn_groups(records: Sequence[TurnRecord]) -> dict[str, list[Sample]]:
    groups: dict[str, list[Sample]] = {}
    for record in judged(records):
        timed = is_timed(record) and record.answer_ms is not None
        source = (record.source, record.reference, round(record.speech_end_ms - record.speech_start_ms))
        figures = {"latency": record.answer_ms or 0.0, **record.stages} if timed else {}
        name = f"{record.calls} at once" if record.calls else ""
        groups.setdefault(name, []).append(Sample(source, figures, failing_stage([record])))
    return groups


def request_groups(kind: str, records: Sequence[RequestRecord]) -> dict[str, list[Sample]]:
    several = len({record.target for record in records}) > 1
    names = [name for name in KINDS[kind].figures if name.endswith("_ms")]

    def sample(record: RequestRecord) -> Sample:
        figures = {
            name.removesuffix("_ms"): ms for name in names if (ms := getattr(record, name)) is not None
        }
        return Sample(
            record.prompt,
            figures if record.ok and getattr(record, KINDS[kind].headline) is not None else {},
            kind,
        )

    measured = (record for record in records if record.measured)
    groups = grouped(measured, lambda one: f"{one.target}, {one.name}" if several else one.name)
    return {name: list(map(sample, own)) for name, own in groups.items()}


def compare(a: ComparedRun, b: ComparedRun, margin_ms: float = 20) -> Comparison:
    if (a.total, a.staged) != (b.total, b.staged):
        raise InputError(
            f"{a.folder} is a {a.manifest.command} and {b.folder} a {b.manifest.command}, "
            "which time different things. Compare two of one kind."
        )
    if not a.groups:
        raise InputError(f"{a.folder} has nothing to compare with. Choose a run that has turns or requests.")
    if len(a.groups) == 1 and len(b.groups) <= 1:
        matched = {"": (*a.groups.values(), next(iter(b.groups.values()), []))}
    else:
        matched = {name: (a.groups[name], b.groups[name]) for name in a.groups if name in b.groups}
    if not matched:
        raise InputError(
            f"{a.folder} and {b.folder} have no target and level in common. Run them with the same ones."
        )
    groups = [_compare_group(name, old, new, a, margin_ms) for name, (old, new) in matched.items()]
    worst = next((group for group in groups if group.regression), None)
    warnings = [
        f"{label} is in doubt: {doubt}." for label, side in (("A", a), ("B", b)) for doubt in side.doubts
    ]
    for label, side in (("A", a), ("B", b)):
        if side.manifest.simulated:
            warnings.append(f"Simulated in {label}: {', '.join(side.manifest.simulated)}.")
    if "" not in matched and (alone := a.groups.keys() ^ b.groups.keys()):
        warnings.append(f"Only one side has {'; '.join(sorted(alone))}, so that is left out.")
    return Comparison(
        regression=worst is not None,
        stage=worst.stage if worst else None,
        a=str(a.folder),
        b=str(b.folder),
        total=a.total,
        margin_ms=margin_ms,
        too_few=any(group.too_few for group in groups),
        groups=groups,
        differences=_differences(a.manifest, b.manifest),
        warnings=warnings,
    )


def _compare_group(
    name: str, old: Sequence[Sample], new: Sequence[Sample], side: ComparedRun, margin_ms: float
) -> GroupComparison:
    before, after = _by_input(old), _by_input(new)
    pairs = [(before[key], after[key]) for key in before if key in after]
    paired = len(pairs) >= max(_PAIRED_SHARE * min(len(before), len(after)), 1)
    seen = dict.fromkeys(figure for sample in (*old, *new) for figure in sample.figures)
    order = [*(stage for stage in STAGES if stage in seen), side.total] if side.staged else list(seen)
    changes = {}
    for figure in order:
        olds, news = ([one[figure] for one in own.values() if figure in one] for own in (before, after))
        gaps = [two[figure] - one[figure] for one, two in pairs if figure in one and figure in two]
        if paired and gaps:
            difference = intervals.interval(gaps, intervals.trimmed_mean)
        elif olds and news:
            difference = intervals.difference(olds, news, intervals.trimmed_mean)
        else:
            continue
        changes[figure] = Change(a=percentiles(olds), b=percentiles(news), difference=difference)
    verdict, stage = _judge({figure: one.difference for figure, one in changes.items()}, side, margin_ms)
    failed = (len(old) - len(before), len(new) - len(after))
    if (before and not after) or intervals.fisher_exact_p(
        failed[1], len(new), failed[0], len(old)
    ) < _SIGNIFICANT:
        causes = Counter(sample.failed_in for sample in new if not sample.figures and sample.failed_in)
        verdict, stage = "fails more", next((cause for cause, _ in causes.most_common()), None)
    count = len(pairs) if paired else min(len(before), len(after))
    return GroupComparison(
        name=name,
        regression=verdict in ("slower", "fails more"),
        stage=stage,
        verdict=verdict,
        paired=paired,
        n=count,
        too_few=count < ENOUGH,
        failed=failed,
        counts=(len(old), len(new)),
        changes=changes,
    )


def _by_input(samples: Iterable[Sample]) -> dict[Hashable, Mapping[str, float]]:
    """The timed samples, keyed so that the nth playing of an input pairs with the other side's."""
    played: Counter[Hashable] = Counter()
    found: dict[Hashable, Mapping[str, float]] = {}
    for sample in samples:
        played[sample.source] += 1
        if sample.figures:
            found[sample.source, played[sample.source]] = sample.figures
    return found


def _judge(
    differences: Mapping[str, Interval], side: ComparedRun, margin_ms: float
) -> tuple[str, str | None]:
    total = differences.get(side.total)
    if total is None or total.low is None:
        return "too few samples", None
    # Each of these is one more chance of a false alarm, so its whole interval must clear the margin.
    risen = [name for name, one in differences.items() if one.above(margin_ms)]
    clearly_slower = total.estimate > margin_ms and total.above(0)
    if not side.staged and (risen or clearly_slower):
        return "slower", next(iter(risen), side.total)
    stages = {name: one.estimate for name, one in differences.items() if name != side.total}
    if clearly_slower or (risen and total.estimate > margin_ms):
        return "slower", max(stages, key=lambda name: stages[name], default=None)
    if total.estimate < -margin_ms and total.below(0):
        return "faster", None
    return "no clear difference", None


def _differences(a: Header, b: Header) -> dict[str, tuple[Any, Any]]:
    def described(manifest: Header) -> dict[str, Any]:
        stored = manifest.model_dump(mode="json")
        targets = stored.get("targets", [])
        about = {"target" if len(targets) == 1 else f"target {target['name']}": target for target in targets}
        # By name alone, since two checkouts have different paths.
        inputs: dict[str, str] = {}
        for one in manifest.inputs:
            name = Path(one["path"]).name
            inputs[name] = f"{inputs.get(name, '')} {one['sha256'][:12]}".strip()
        others = {
            "hardware": manifest.hardware,
            "devices": manifest.devices,
            "versions": manifest.versions,
            "inputs": inputs,
        }
        return dotted(
            {**manifest.settings, **about, **others, "command": manifest.command, "seed": manifest.seed}
        )

    old, new = described(a), described(b)
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
