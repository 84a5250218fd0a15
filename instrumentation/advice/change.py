"""A change that could be made to an agent, and the agent that it would be made to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from turnscope.instrumentation.advice.critical_path import CriticalPath
from turnscope.instrumentation.records.turn_record import TurnRecord

OURS = "turnscope"


@dataclass(frozen=True)
class MeasuredAgent:
    # OURS, pipecat or livekit, in whose terms a setting is named. It is empty for any other agent.
    framework: str
    settings: Mapping[str, Mapping[str, Any]]
    # Its timed turns, and each one's path.
    records: Sequence[TurnRecord]
    paths: Sequence[CriticalPath]

    def setting(self, name: str) -> Any:
        """One of our own agent's, such as `turn.silence_ms`. Any other agent has none."""
        section, _, key = name.partition(".")
        return self.settings.get(section, {}).get(key) if self.framework == OURS else None

    def saving_ms(self, changed: Sequence[CriticalPath]) -> float:
        return median(one.answer_ms for one in self.paths) - median(one.answer_ms for one in changed)


@dataclass(frozen=True)
class Proposal:
    # What to do, as a sentence with no full stop.
    action: str
    stage: str
    # Each turn as it would have gone.
    paths: Sequence[CriticalPath]
    # As `--set` or the bot's own code would take it.
    setting: str | None = None
    # Whole sentences.
    remark: str = ""
    # How many more of the run's turns it would cut off, for a change that could.
    cut_offs: int | None = None
    # It gives a caller less time to pause.
    shortens_wait: bool = False
