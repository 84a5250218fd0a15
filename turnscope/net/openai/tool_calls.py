"""Tool calls on OpenAI's wires: gathering them from a stream, and sending them back with their results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from turnscope.core.dialogue import Message, Request, ToolCall, new_call_id

# Far more than the rounds that all of a process's calls hold in their contexts.
_MAX_REMEMBERED = 4096


class FunctionDelta(BaseModel):
    name: Any = None
    arguments: Any = None


class ToolCallDelta(BaseModel):
    index: Any = None
    id: Any = None
    function: FunctionDelta | None = None
    # Gemini's signature of the thought behind the call.
    extra_content: Any = None


@dataclass
class _PartialCall:
    index: Any
    id: str
    name: str = ""
    arguments: str = ""
    extra_content: Any = None


@dataclass
class StreamedCalls:
    """One reply's tool calls, and what the server wants to be shown of that reply again."""

    reasoning_content: str = ""
    # The Responses API's own items.
    output: list[dict[str, Any]] = field(default_factory=list)
    _parts: list[_PartialCall] = field(default_factory=list)

    def add_delta(self, delta: ToolCallDelta) -> None:
        """Some servers give every call the same index, or none, so a new ID starts a new call too."""
        function = delta.function or FunctionDelta()
        part = next((one for one in reversed(self._parts) if delta.index in (None, one.index)), None)
        begins = bool(part and part.name and function.name and (delta.index is None or delta.id))
        if part is None or (begins and delta.id != part.id):
            self._parts.append(part := _PartialCall(delta.index, str(delta.id or new_call_id())))
        part.name = part.name or str(function.name or "")
        arguments = function.arguments or ""
        part.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        part.extra_content = delta.extra_content or part.extra_content

    def add_item(self, item: dict[str, Any]) -> None:
        self.output.append(item)
        if item.get("type") == "function_call":
            function = FunctionDelta(name=item.get("name"), arguments=item.get("arguments"))
            self.add_delta(ToolCallDelta(index=len(self.output), id=item.get("call_id"), function=function))

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(part.id, part.name, part.arguments) for part in self._parts]

    @property
    def to_resend(self) -> dict[str, Any]:
        """Reasoning models refuse a result, or lose their thread, without the reasoning behind the call."""
        if any(item.get("encrypted_content") for item in self.output):
            return {"output": self.output}
        fields: dict[str, Any] = {}
        if any(part.extra_content for part in self._parts):
            fields["tool_calls"] = [
                call.to_json() | ({"extra_content": part.extra_content} if part.extra_content else {})
                for call, part in zip(self.calls, self._parts, strict=True)
            ]
        return fields | ({"reasoning_content": self.reasoning_content} if self.reasoning_content else {})


class ChatHistory:
    """Writes messages as Chat Completions has them, each round of calls as its own server needs it."""

    def __init__(self) -> None:
        self._to_resend: dict[ToolCall, dict[str, Any]] = {}

    def remember(self, streamed: StreamedCalls) -> None:
        if streamed.calls and (fields := streamed.to_resend):
            self._to_resend[streamed.calls[0]] = fields
        if len(self._to_resend) > _MAX_REMEMBERED:
            del self._to_resend[next(iter(self._to_resend))]

    def written(self, messages: Sequence[Message]) -> list[Mapping[str, Any]]:
        return [self._with_calls(message) if message.get("tool_calls") else message for message in messages]

    def _with_calls(self, message: Message) -> dict[str, Any]:
        calls = message["tool_calls"]
        own = {"content": message["content"] or None, "tool_calls": [call.to_json() for call in calls]}
        return {"role": "assistant"} | own | self._to_resend.get(calls[0], {})


def tool_fields(request: Request, responses: bool) -> dict[str, Any]:
    """The part of a request's body that offers its tools."""
    if not request.tools:
        return {}
    # The Responses API would otherwise make each optional argument a required one.
    tools = [
        {"type": "function", **tool.to_json(), "strict": False}
        if responses
        else {"type": "function", "function": tool.to_json()}
        for tool in request.tools
    ]
    return {"tools": tools} | ({"tool_choice": "required"} if request.must_call else {})


def response_items(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A chat message of tool calls, or of a result, as the Responses API's input."""
    if message["role"] == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        ]
    if "output" in message:
        return list(message["output"])
    said = [{"role": "assistant", "content": message["content"]}] if message.get("content") else []
    calls = message["tool_calls"]
    return said + [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]
