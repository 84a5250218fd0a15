"""Tool calls through a Pipecat LLM service. It is only asked for them: Turnscope runs the tools."""

import json
from collections.abc import Sequence
from typing import Any

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.adapters.llm.schemas.tools_schema import ToolsSchema
from pipecat.frames import frames
from pipecat.processors.aggregators.llm_context import LLMContext, LLMSpecificMessage

from turnscope.core.dialogue import Message, ToolCall, ToolSpec, new_call_id

_MAX_REFERENCES = 8


class ServiceCalls:
    """The calls that one request of a service asks for, and the reasoning that must go back with them."""

    def __init__(self) -> None:
        self.reasoning: list[Any] = []
        # Anthropic's. Pipecat takes a stream that just stops for a whole one.
        self.stop_reason: str | None = None
        self._reported: list[ToolCall] = []
        self._streamed: dict[int, ToolCall] = {}
        self._thought: tuple[str, str] | None = None

    @property
    def calls(self) -> list[ToolCall]:
        return list(self._streamed.values()) if self._reported and self._streamed else self._reported

    @property
    def began(self) -> bool:
        return bool(self._streamed)

    async def take(self, calls: Sequence[frames.FunctionCallFromLLM]) -> None:
        """Stands in for the service's `run_function_calls`."""
        self._reported += [
            ToolCall(one.tool_call_id or new_call_id(), one.function_name, json.dumps(one.arguments))
            for one in calls
        ]

    def on_anthropic_event(self, event: Any) -> None:
        """Pipecat 1.15 reports only the last of Anthropic's parallel calls."""
        if event.type == "message_delta":
            self.stop_reason = event.delta.stop_reason
        elif event.type == "content_block_start" and event.content_block.type == "tool_use":
            self._streamed[event.index] = ToolCall(event.content_block.id, event.content_block.name, "")
        elif event.type == "content_block_delta" and (call := self._streamed.get(event.index)):
            self._streamed[event.index] = ToolCall(
                call.id, call.name, call.arguments + event.delta.partial_json
            )

    def on_frame(self, frame: frames.Frame) -> None:
        """Keeps what Pipecat's own aggregator would add to the context."""
        if isinstance(frame, frames.LLMMessagesAppendFrame):
            self.reasoning += frame.messages
        elif isinstance(frame, frames.LLMThoughtStartFrame):
            self._thought = (frame.llm, "") if frame.append_to_context and frame.llm else None
        elif isinstance(frame, frames.LLMThoughtTextFrame) and self._thought:
            self._thought = self._thought[0], self._thought[1] + frame.text
        elif isinstance(frame, frames.LLMThoughtEndFrame) and self._thought:
            thought = {"type": "thought", "text": self._thought[1], "signature": frame.signature}
            self.reasoning.append(LLMSpecificMessage(self._thought[0], thought))


def context_of(
    messages: Sequence[Message], tools: Sequence[ToolSpec], reasoning: dict[ToolCall, list[Any]]
) -> LLMContext:
    """`reasoning` is by the first call of each round."""
    written: list[Any] = []
    for message in messages:
        if not (calls := message.get("tool_calls")):
            written.append(dict(message))
            continue
        written += reasoning.get(calls[0], [])
        # Pipecat's adapters drop the text of a message that has calls.
        written += [{"role": "assistant", "content": message["content"]}] if message["content"] else []
        written.append({"role": "assistant", "tool_calls": [call.to_json() for call in calls]})
    return LLMContext(written, ToolsSchema(list(map(_schema, tools)))) if tools else LLMContext(written)


def _schema(tool: ToolSpec) -> FunctionSchema:
    """Pipecat keeps only a schema's properties, so those get the definitions that they refer to."""
    definitions = tool.parameters.get("$defs", {})

    def whole(value: Any, references: int) -> Any:
        if isinstance(value, list):
            return [whole(one, references) for one in value]
        if not isinstance(value, dict):
            return value
        if isinstance(reference := value.get("$ref"), str):
            defined = (
                definitions.get(reference.rpartition("/")[2], {}) if references < _MAX_REFERENCES else {}
            )
            return whole(defined, references + 1) | {
                name: one for name, one in value.items() if name != "$ref"
            }
        return {name: whole(one, references) for name, one in value.items()}

    properties = whole(tool.parameters.get("properties", {}), 0)
    return FunctionSchema(tool.name, tool.description, properties, tool.parameters.get("required", []))
