"""What a worker sends back."""

from dataclasses import dataclass, field

from turnscope.instrumentation.marks.kinds import Mark
from turnscope.instrumentation.records.turn_record import Record


class Resources(Record):
    # 100 is one core.
    cpu_percent: float
    # 100 is every core of the worker's machine.
    machine_cpu_percent: float
    memory_mb: float
    gpu_percent: float | None = None
    gpu_memory_mb: float | None = None


@dataclass
class Batch:
    # By call: when it started, as nanoseconds from the epoch.
    starts: dict[int, int] = field(default_factory=dict)
    marks: list[tuple[int, Mark]] = field(default_factory=list)
    resources: Resources | None = None
    done: bool = False
