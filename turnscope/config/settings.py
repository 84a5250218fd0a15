"""All the settings of a run. docs/settings.md describes each key."""

from typing import Any

from pydantic import field_validator

from turnscope.caller.settings import CallerSettings, LineSettings, OutputSettings
from turnscope.core.tables import dotted
from turnscope.core.validation import key
from turnscope.pipeline.settings import AgentSettings


class Settings(AgentSettings):
    output: OutputSettings = OutputSettings()
    line: LineSettings = LineSettings()
    caller: CallerSettings = CallerSettings()
    budget: dict[str, float | str] = key({}, "Limits that make a run exit 1, such as latency.p95 = 800.")

    @property
    def simulated_line(self) -> list[str]:
        return ["line"] if self.line.impairs or self.line.snr_db is not None else []

    @property
    def simulated(self) -> list[str]:
        playout = ["playout"] if self.output.delay_ms or self.line.impairs else []
        return [*super().simulated, *playout, *self.simulated_line]

    @field_validator("budget", mode="before")
    @classmethod
    def _flatten(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        # As text, true is refused as a limit. It would pass for the number 1.
        return {name: str(one) if isinstance(one, bool) else one for name, one in dotted(table).items()}
