"""Bootstrap confidence intervals, seeded so that the same samples always give the same answer."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import exp, lgamma, sqrt

import numpy as np
from numpy.typing import NDArray

from turnscope.instrumentation.records.turn_record import Record

Floats = NDArray[np.float64]
# Of each row.
Statistic = Callable[[Floats], Floats]

MIN_INTERVAL_SAMPLES = 3
_RESAMPLES, _MIN_RESAMPLES, _MAX_DRAWS = 2000, 200, 1_000_000
_TRIM = 0.1
_Z = 1.96
_SIGNIFICANT = 0.05


class Interval(Record):
    """An estimate with its 95% confidence interval, whose ends are None with too few samples."""

    estimate: float
    low: float | None = None
    high: float | None = None

    def above(self, level: float) -> bool:
        return self.low is not None and self.low > level

    def below(self, level: float) -> bool:
        return self.high is not None and self.high < level


def median_interval(samples: Sequence[float]) -> Interval:
    found = _around(*_bootstrap(samples, partial(np.median, axis=1)), len(samples))
    if found.low is None or found.high is None:
        return found
    return Interval(
        estimate=found.estimate, low=max(found.low, min(samples)), high=min(found.high, max(samples))
    )


def paired_difference(pairs: Iterable[tuple[float | None, float | None]]) -> Interval | None:
    """The change from each pair's first value to its second. It is None if no pair has both."""
    gaps = [after - before for before, after in pairs if before is not None and after is not None]
    return _around(*_bootstrap(gaps, _trimmed_mean), len(gaps)) if gaps else None


def difference(before: Sequence[float], after: Sequence[float]) -> Interval | None:
    """The change between samples that are not paired. It is None if a side has none."""
    if not (before and after):
        return None
    count = _resamples(max(len(before), len(after)))
    old, olds = _bootstrap(before, _trimmed_mean, 0, count)
    new, news = _bootstrap(after, _trimmed_mean, 1, count)
    return _around(new - old, news - olds, min(len(before), len(after)))


def fails_more(failed: int, count: int, others_failed: int, others: int) -> bool:
    return fisher_exact_p(failed, count, others_failed, others) < _SIGNIFICANT


def fisher_exact_p(failed: int, count: int, others_failed: int, others: int) -> float:
    """Fisher's exact test: the chance that this group has so many of the failures, if both are alike."""
    total = failed + others_failed
    every_way = _log_comb(count + others, total)
    return sum(
        exp(_log_comb(count, own) + _log_comb(others, total - own) - every_way)
        for own in range(failed, min(total, count) + 1)
    )


def _log_comb(size: int, chosen: int) -> float:
    """In logarithms, as the counts for a day's calls have thousands of digits."""
    return lgamma(size + 1) - lgamma(chosen + 1) - lgamma(size - chosen + 1)


def _trimmed_mean(rows: Floats) -> Floats:
    """The mean less the extremes, so that one stalled turn cannot hide a change in the rest."""
    cut = int(rows.shape[1] * _TRIM)
    return np.asarray(np.sort(rows, axis=1)[:, cut : rows.shape[1] - cut].mean(axis=1))


def _resamples(size: int) -> int:
    return min(max(_MAX_DRAWS // size, _MIN_RESAMPLES), _RESAMPLES)


def _bootstrap(
    samples: Sequence[float], statistic: Statistic, seed: int = 0, count: int = 0
) -> tuple[float, Floats]:
    values = np.asarray(samples, np.float64)
    draws = np.random.default_rng(seed).choice(values, (count or _resamples(len(values)), len(values)))
    return float(statistic(values[None])[0]), statistic(draws)


def _around(estimate: float, resampled: Floats, count: int) -> Interval:
    if count < MIN_INTERVAL_SAMPLES:
        return Interval(estimate=round(estimate, 2))
    # A plain percentile interval is too narrow for few samples. This widens it to Student's t.
    freedom = count - 1
    student = _Z + 2.37 / freedom + 2.82 / freedom**2 + 3.6 / freedom**3
    widening = student / _Z * sqrt(count / freedom)
    low, high = (estimate + (np.percentile(resampled, [2.5, 97.5]) - estimate) * widening).tolist()
    return Interval(estimate=round(estimate, 2), low=round(low, 2), high=round(high, 2))
