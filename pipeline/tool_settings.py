"""The settings of a tool that the model may call. docs/tools.md describes each key."""

import json
import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from turnscope.core.json_values import check_json
from turnscope.core.validation import Milliseconds, Share, Strict, key

IMPORT_PATH = re.compile(r"\w+(\.\w+)*[.:]\w+")
# What OpenAI and Anthropic both take.
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def check_spread(median_ms: float, p95_ms: float | None) -> None:
    if p95_ms is not None and not 0 < median_ms <= p95_ms:
        raise ValueError("p95_ms must be at least latency_ms, the median, and both above 0.")


class ToolSettings(Strict):
    failure_mode: ClassVar[str] = "refuse"

    description: str = key(..., "Tells the model what the tool does, and when to call it.", min_length=1)
    parameters: dict[str, Any] | None = key(None, "Its arguments as JSON Schema. Default: the function's.")
    function: str | None = key(None, "A real tool: the import path of a function, such as my_tools:look_up.")
    result: Any = key(None, "A simulated tool's answer: text, or a value that is sent as JSON.")
    latency_ms: Milliseconds | None = key(None, "A simulated tool's median wait.")
    p95_ms: Milliseconds | None = key(None, "Makes that wait log-normal, with this 95th percentile.")
    failure_rate: Share = key(0, "The share of a simulated tool's calls that fail.")
    timeout_ms: float = key(10_000, "The deadline for its answer.", gt=0, le=600_000)
    filler: str | None = key(None, "Said when it is called, unless the agent has said something already.")
    turns: list[Annotated[int, Field(ge=1)]] | None = key(
        None, "The turns in which the sim LLM calls it. Default: all."
    )
    round: int = key(1, "The sim LLM calls the tools of a round together, after the round before.", ge=1)

    @field_validator("parameters", "result")
    @classmethod
    def _check_json(cls, value: Any) -> Any:
        try:
            check_json(value)
        except ValueError as error:
            raise ValueError(f"{error}.") from None
        return value

    @field_validator("parameters")
    @classmethod
    def _check_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if not schema:
            return schema
        properties, required = schema.get("properties", {}), schema.get("required", [])
        if schema.get("type") != "object" or not (
            isinstance(properties, dict) and isinstance(required, list)
        ):
            raise ValueError(
                "it must be the JSON Schema of an object, such as "
                '{type = "object", properties = {day = {type = "string"}}, required = ["day"]}.'
            )
        return schema

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.function is None and (self.result is None or self.latency_ms is None):
            raise ValueError("give it `result` and `latency_ms` to simulate it, or `function` to run it.")
        if self.function is None:
            check_spread(self.latency_ms or 0, self.p95_ms)
        elif (self.result, self.latency_ms, self.p95_ms, self.failure_rate) != (None, None, None, 0):
            raise ValueError(
                "`function` makes it a real tool. Remove `result`, `latency_ms`, `p95_ms` and `failure_rate`."
            )
        elif not IMPORT_PATH.fullmatch(self.function):
            raise ValueError("`function` must be an import path, such as my_tools:look_up.")
        return self


def result_text(result: Any) -> str:
    """A tool's answer as the model is given it."""
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
