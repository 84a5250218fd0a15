"""Pairing the samples of two runs by their input, or saying truly why that cannot be done."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from turnscope.instrumentation.records.turn_record import Record
from turnscope.instrumentation.stats import intervals
from turnscope.instrumentation.stats.intervals import Interval
from turnscope.instrumentation.stats.percentiles import Percentiles, percentiles
from turnscope.judging.samples import Sample

# Pairing is used if it keeps this share of the smaller side.
_PAIRED_SHARE = 0.8

Pairs = list[tuple[Sample, Sample]]


class Change(Record):
    a: Percentiles
    b: Percentiles
    # B less A.
    difference: Interval


def pair(old: Sequence[Sample], new: Sequence[Sample]) -> tuple[Pairs, str | None]:
    """The pairs whose samples were both timed, or else none and the reason."""
    timed = [sum(bool(one.figures) for one in side) for side in (old, new)]
    needed = max(_PAIRED_SHARE * min(timed), 1)
    alike = _matched(old, new, whole=True)
    pairs = [(a, b) for a, b in alike if a.figures and b.figures]
    if len(pairs) >= needed:
        return pairs, None
    if not all(timed):
        return [], f"{'B' if timed[0] else 'A'} has nothing that could be timed"
    if len(alike) >= needed:
        return [], f"only {len(pairs)} of the {len(alike)} inputs in common were answered on both sides"
    if unplayed := [
        name for name, side in zip("AB", (old, new), strict=True) if not any(s.source for s in side)
    ]:
        return [], f"the speech in {' and '.join(unplayed)} was not played from files"
    if len(_matched(old, new, whole=False)) >= needed:
        return [], "inputs of the same name differ in their length or their words"
    return [], f"only {len(alike)} of the inputs are the same" if alike else "the inputs differ"


def newly_lost(old: Sequence[Sample], new: Sequence[Sample]) -> int:
    """How many inputs A answered and B did not."""
    return sum(bool(a.source and a.figures) and not b.figures for a, b in _matched(old, new, whole=True))


def change_in(
    old: Sequence[Sample], new: Sequence[Sample], pairs: Pairs, value: Callable[[Sample], float | None]
) -> Change | None:
    olds, news = ([ms for one in side if (ms := value(one)) is not None] for side in (old, new))
    paired = intervals.paired_difference((value(a), value(b)) for a, b in pairs)
    if (difference := paired or intervals.difference(olds, news)) is None:
        return None
    return Change(a=percentiles(olds), b=percentiles(news), difference=difference)


def _matched(old: Sequence[Sample], new: Sequence[Sample], whole: bool) -> Pairs:
    """The nth playing of an input goes with the other side's nth."""

    def keyed(samples: Sequence[Sample]) -> dict[Hashable, Sample]:
        played: Counter[Hashable] = Counter()
        found: dict[Hashable, Sample] = {}
        for sample in samples:
            key = (sample.source, sample.content if whole else None)
            played[key] += 1
            found[key, played[key]] = sample
        return found

    after = keyed(new)
    return [(sample, after[key]) for key, sample in keyed(old).items() if key in after]
