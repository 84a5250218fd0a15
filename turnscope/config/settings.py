"""All the settings of a run. docs/settings.md describes each key."""

from typing import Any

from pydantic import field_validator

from turnscope.caller.settings import CallSettings
from turnscope.core.tables import dotted
from turnscope.core.validation import key


class Settings(CallSettings):
    budget: dict[str, float | str] = key({}, "Limits that make a run exit 1, such as latency.p95 = 800.")

    @field_validator("budget", mode="before")
    @classmethod
    def _flatten(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        # As text, true is refused as a limit. It would pass for the number 1.
        return {name: str(one) if isinstance(one, bool) else one for name, one in dotted(table).items()}
