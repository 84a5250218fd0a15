"""The one rule for percentiles."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from turnscope.instrumentation.records.turn_record import Record

# With fewer samples than this, a percentile is little more than one of the extremes.
MIN_SAMPLES = {"p50": 3, "p90": 10, "p95": 20, "p99": 100}


class Percentiles(Record):
    n: int
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    too_few: list[str] = []


def percentiles(samples: Iterable[float | None]) -> Percentiles:
    values = sorted(sample for sample in samples if sample is not None)
    if not values:
        return Percentiles(n=0)
    found = [percentile(values, int(name[1:])) for name in MIN_SAMPLES]
    # Ratios need more places than milliseconds do.
    places = 4 if max(values) < 10 else 2
    return Percentiles(
        n=len(values),
        mean=round(float(np.mean(values)), places),
        too_few=[name for name, needed in MIN_SAMPLES.items() if len(values) < needed],
        **{name: round(float(value), places) for name, value in zip(MIN_SAMPLES, found, strict=True)},
    )


def percentile(values: Sequence[float], rank: float) -> float:
    """Interpolates between the two nearest values, as NumPy does. Failures may be among them, as infinity."""
    ordered = sorted(values)
    place = (len(ordered) - 1) * rank / 100
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return high if high == math.inf else low + (high - low) * (place % 1)
