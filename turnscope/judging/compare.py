"""Is B worse than A, beyond noise, a margin and what the machine could explain? And in which stage?"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from turnscope.core.errors import InputError
from turnscope.core.tables import dotted
from turnscope.instrumentation.records.turn_record import STAGES, Record
from turnscope.instrumentation.stats import intervals
from turnscope.instrumentation.stats.intervals import Interval
from turnscope.instrumentation.stats.percentiles import Percentiles, percentiles
from turnscope.judging.machine_effect import MachineEffect, machine_effect
from turnscope.judging.pairing import Pairs, pair
from turnscope.judging.samples import ComparedRun, Sample
from turnscope.results.manifest import Header

# With fewer than this, only a large change can be told from noise.
ENOUGH = 10
_SIGNIFICANT = 0.05
BARGE_IN = "barge_in"

Verdict = Literal["regression", "improvement", "no change", "inconclusive"]
# What each of a group's findings comes to.
_VERDICTS: dict[str, Verdict] = {
    "fails more": "regression",
    "slower": "regression",
    "cuts off more": "regression",
    "stops later": "regression",
    "mistakes more overlaps": "regression",
    "too few samples": "inconclusive",
    "faster": "improvement",
    "cuts off fewer": "improvement",
    "stops sooner": "improvement",
    "no clear difference": "no change",
}
_WORST_FIRST: tuple[Verdict, ...] = ("regression", "inconclusive", "improvement", "no change")


class Change(Record):
    a: Percentiles
    b: Percentiles
    # B less A.
    difference: Interval


class Tally(Record):
    """How often something went wrong, and out of how many, in A and in B."""

    wrong: tuple[int, int]
    counts: tuple[int, int]

    @property
    def rose(self) -> bool:
        (old, new), (olds, news) = self.wrong, self.counts
        return intervals.fisher_exact_p(new, news, old, olds) < _SIGNIFICANT

    @property
    def fell(self) -> bool:
        return Tally(wrong=self.wrong[::-1], counts=self.counts[::-1]).rose


class PairedTurn(Record):
    """One side of a pair."""

    folder: str
    turn: int
    call: int | None
    request_id: str
    ms: float


class Pair(Record):
    source: str | None
    a: PairedTurn
    b: PairedTurn


class GroupComparison(Record):
    name: str
    regression: bool
    stage: str | None
    # What was found, such as "slower", and what that comes to once the machine is allowed for.
    verdict: str
    conclusion: Verdict
    # Why it is inconclusive.
    reason: str | None
    paired: bool
    not_paired_because: str | None
    n: int
    too_few: bool
    failed: tuple[int, int]
    counts: tuple[int, int]
    changes: dict[str, Change]
    cut_offs: Tally
    mistaken_overlaps: Tally
    barge_in: Change | None
    pairs: list[Pair]


class Comparison(Record):
    regression: bool
    verdict: Verdict
    reason: str | None
    stage: str | None
    a: str
    b: str
    # The run folders on each side, which are several if it was pooled.
    runs: tuple[list[str], list[str]]
    total: str
    margin_ms: float
    too_few: bool
    groups: list[GroupComparison]
    # By key, A's value and B's.
    differences: dict[str, tuple[Any, Any]]
    warnings: list[str]

    @property
    def deciding(self) -> GroupComparison:
        return next(group for group in self.groups if group.conclusion == self.verdict)


def compare(a: ComparedRun, b: ComparedRun, margin_ms: float = 20) -> Comparison:
    if a.manifest.command == b.manifest.command and a.total != b.total:
        raise InputError(
            f"{a.folder} ranks by {a.total} and {b.folder} by {b.total}. Run both with the same --rank-by."
        )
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
    judge = _Judge(a, b, margin_ms)
    groups = [judge.group(name, old, new) for name, (old, new) in matched.items()]
    worst = min(groups, key=lambda group: _WORST_FIRST.index(group.conclusion))
    warnings = [
        f"{label} is in doubt: {doubt}." for label, side in (("A", a), ("B", b)) for doubt in side.doubts
    ]
    for label, side in (("A", a), ("B", b)):
        if side.manifest.simulated:
            warnings.append(f"Simulated in {label}: {', '.join(side.manifest.simulated)}.")
    if "" not in matched and (alone := a.groups.keys() ^ b.groups.keys()):
        warnings.append(f"Only one side has {'; '.join(sorted(alone))}, so that is left out.")
    if worst.conclusion == "no change" and judge.on_a and judge.on_a.disturbed:
        warnings.append(f"A regression could be hidden, as {judge.on_a.cause}.")
    return Comparison(
        regression=worst.regression,
        verdict=worst.conclusion,
        reason=worst.reason,
        stage=worst.stage,
        a=str(a.folder),
        b=str(b.folder),
        runs=(list(map(str, a.parts or [a.folder])), list(map(str, b.parts or [b.folder]))),
        total=a.total,
        margin_ms=margin_ms,
        too_few=any(group.too_few for group in groups),
        groups=groups,
        differences=_differences(a.manifest, b.manifest),
        warnings=warnings,
    )


def is_unsplit(changes: Mapping[str, Change], total: str) -> bool:
    """Whether the whole wait is `other`, as for a bot that is only heard from outside."""
    return changes.keys() == {"other", total}


class _Judge:
    def __init__(self, a: ComparedRun, b: ComparedRun, margin_ms: float) -> None:
        self._total, self._staged, self._margin_ms = a.total, a.staged, margin_ms
        # What the machine could have done to each run, against the other.
        self.on_a, self._on_b = machine_effect(b, a, "BA"), machine_effect(a, b, "AB")

    def group(self, name: str, old: Sequence[Sample], new: Sequence[Sample]) -> GroupComparison:
        pairs, unpaired = pair(old, new)
        seen = dict.fromkeys(figure for sample in (*old, *new) for figure in sample.figures)
        order = [*(stage for stage in STAGES if stage in seen), self._total] if self._staged else list(seen)
        found = {figure: _change(old, new, pairs, _figure(figure)) for figure in order}
        changes = {figure: change for figure, change in found.items() if change}
        failures = _tally(old, new, lambda one: [not one.figures])
        cut_offs = _tally(old, new, lambda one: [one.cut_off])
        overlaps = _tally(old, new, lambda one: one.overlaps_mistaken)
        stops = _change(old, new, pairs, lambda one: one.stop_ms)
        timed = [count - failed for count, failed in zip(failures.counts, failures.wrong, strict=True)]
        # Each is a finding, its stage, and the reason not to believe it.
        findings: list[tuple[str, str | None, str | None]] = []
        if (timed[0] and not timed[1]) or failures.rose:
            causes = Counter(one.failed_in for one in new if not one.figures and one.failed_in)
            stage = next((cause for cause, _ in causes.most_common()), None)
            # A slow machine can make requests time out, but hardly all of them.
            findings.append(("fails more", stage, _upset(self._on_b) if timed[1] else None))
        findings.append(self._on_time(changes))
        if cut_offs.rose or cut_offs.fell:
            # A slow agent cuts off fewer, since the caller goes on before its reply is ready.
            finding = "cuts off more" if cut_offs.rose else "cuts off fewer"
            findings.append((finding, "turn", _upset(self.on_a) or _upset(self._on_b)))
        if stops:
            findings += self._on_stops(stops.difference)
        if overlaps.rose:
            findings.append(("mistakes more overlaps", BARGE_IN, _upset(self._on_b)))
        finding, stage, reason = min(
            findings, key=lambda one: _WORST_FIRST.index(_conclusion(one[0], one[2]))
        )
        conclusion, count = _conclusion(finding, reason), len(pairs) or min(timed)
        return GroupComparison(
            name=name,
            regression=conclusion == "regression",
            stage=stage if conclusion == "regression" else None,
            verdict=finding,
            conclusion=conclusion,
            reason=reason,
            paired=bool(pairs),
            not_paired_because=unpaired,
            n=count,
            too_few=count < ENOUGH,
            failed=failures.wrong,
            counts=failures.counts,
            changes=changes,
            cut_offs=cut_offs,
            mistaken_overlaps=overlaps,
            barge_in=stops,
            pairs=[
                Pair(source=a.source, a=_paired_turn(a), b=_paired_turn(b)) for a, b in pairs if self._staged
            ],
        )

    def _on_time(self, changes: Mapping[str, Change]) -> tuple[str, str | None, str | None]:
        margin_ms, differences = self._margin_ms, {name: one.difference for name, one in changes.items()}
        total = differences.get(self._total)
        if total is None or total.low is None:
            return "too few samples", None, "there are too few samples to compare"
        # Each of these is one more chance of a false alarm, so its whole interval must clear the margin.
        risen = [name for name, one in differences.items() if one.above(margin_ms)]
        clearly_slower = total.estimate > margin_ms and total.above(0)
        if not self._staged and (risen or clearly_slower):
            excuses = {name: self._excuse(changes, name, 1) for name in risen or [self._total]}
            figure = min(excuses, key=lambda name: excuses[name] is not None)
            return "slower", figure, excuses[figure]
        if clearly_slower or (risen and total.estimate > margin_ms):
            moved = {
                name: one.estimate
                for name, one in differences.items()
                if name != self._total and one.above(0) and one.estimate > total.estimate / 4
            }
            largest = max(moved, key=lambda name: moved[name], default=None)
            stage = None if is_unsplit(changes, self._total) else largest
            return "slower", stage, self._excuse(changes, self._total, 1)
        if total.estimate < -margin_ms and total.below(0):
            return "faster", None, self._excuse(changes, self._total, -1)
        return "no clear difference", None, None

    def _excuse(self, changes: Mapping[str, Change], figure: str, sign: int) -> str | None:
        """The cause, if the change would not be clear without what the machine could have done."""
        effect = self._on_b if sign > 0 else self.on_a
        if effect is None:
            return None
        parts = changes if self._staged else {figure: changes[figure]}
        explained_ms = effect.explains_ms(
            {name: (one.a if sign > 0 else one.b).mean or 0 for name, one in parts.items()},
            {name: sign * one.difference.estimate for name, one in parts.items()},
        )
        rise_ms = sign * changes[figure].difference.estimate
        if self._staged:
            # Trimmed means do not add up, and what the total has beyond its stages is no evidence.
            staged_ms = sum(sign * one.difference.estimate for name, one in parts.items() if name != figure)
            rise_ms = min(rise_ms, staged_ms)
        return None if rise_ms - explained_ms > self._margin_ms else effect.cause

    def _on_stops(self, difference: Interval) -> list[tuple[str, str | None, str | None]]:
        def excuse(effect: MachineEffect | None) -> str | None:
            late = effect and abs(difference.estimate) - effect.late_ms <= self._margin_ms
            return effect.cause if effect and late else _upset(effect)

        if difference.above(self._margin_ms):
            return [("stops later", BARGE_IN, excuse(self._on_b))]
        return [("stops sooner", None, excuse(self.on_a))] if difference.below(-self._margin_ms) else []


def _upset(effect: MachineEffect | None) -> str | None:
    return effect.cause if effect and effect.disturbed else None


def _conclusion(finding: str, reason: str | None) -> Verdict:
    return "inconclusive" if reason else _VERDICTS[finding]


def _figure(name: str) -> Callable[[Sample], float | None]:
    return lambda sample: sample.figures.get(name)


def _change(
    old: Sequence[Sample], new: Sequence[Sample], pairs: Pairs, value: Callable[[Sample], float | None]
) -> Change | None:
    olds, news = ([ms for one in side if (ms := value(one)) is not None] for side in (old, new))
    values = ((value(a), value(b)) for a, b in pairs)
    if gaps := [after - before for before, after in values if before is not None and after is not None]:
        difference = intervals.interval(gaps, intervals.trimmed_mean)
    elif olds and news:
        difference = intervals.difference(olds, news, intervals.trimmed_mean)
    else:
        return None
    return Change(a=percentiles(olds), b=percentiles(news), difference=difference)


def _tally(old: Sequence[Sample], new: Sequence[Sample], wrong: Callable[[Sample], list[bool]]) -> Tally:
    before, after = ([flag for one in side for flag in wrong(one)] for side in (old, new))
    return Tally(wrong=(sum(before), sum(after)), counts=(len(before), len(after)))


def _paired_turn(sample: Sample) -> PairedTurn:
    assert sample.record is not None
    own = sample.record.model_dump(include={"turn", "call", "request_id"})
    return PairedTurn(folder=str(sample.folder or ""), ms=sample.figures["latency"], **own)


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
