"""Pairing the samples of two runs by their input, or saying truly why that cannot be done."""

from collections import Counter
from collections.abc import Hashable, Sequence

from turnscope.judging.samples import Sample

# Pairing is used if it keeps this share of the smaller side.
_PAIRED_SHARE = 0.8

Pairs = list[tuple[Sample, Sample]]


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
