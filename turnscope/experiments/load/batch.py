"""What a worker sends back."""

from dataclasses import dataclass, field

from turnscope.instrumentation.marks.kinds import Mark
from turnscope.results.load import Resources


@dataclass(frozen=True)
class Loaded:
    # Where each local model runs.
    devices: dict[str, str]
    warnings: list[str]


@dataclass
class Batch:
    # By call: when it started, as nanoseconds from the epoch.
    starts: dict[int, int] = field(default_factory=dict)
    marks: list[tuple[int, Mark]] = field(default_factory=list)
    resources: Resources | None = None
    done: bool = False
