"""Serving each series at zero from the start, since Prometheus sees no increase in a series' first value."""

from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample


class WithZeroSeries(Collector):
    def __init__(self, real: Collector, possible: Collector) -> None:
        self._real = real
        self._possible = [one for one in possible.collect() if one.type in ("counter", "histogram")]

    def collect(self) -> Iterable[Metric]:
        families = list(self._real.collect())
        present = {_series(sample) for family in families for sample in family.samples}
        for possible in self._possible:
            family = next((one for one in families if one.name == possible.name), None)
            if family is None:
                families.append(family := Metric(possible.name, possible.documentation, possible.type))
                family.unit = possible.unit
            family.samples += [
                one._replace(value=0) for one in possible.samples if _series(one) not in present
            ]
        return families


def _series(sample: Sample) -> tuple[str, frozenset[tuple[str, str]]]:
    """To Prometheus, an empty label is no label."""
    return sample.name, frozenset((name, value) for name, value in sample.labels.items() if value)
