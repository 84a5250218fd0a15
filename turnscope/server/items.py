"""The items and tools of OpenAI's Realtime and Responses protocols, as the stack's messages and tools."""

from collections.abc import Sequence
from typing import Any

from turnscope.core.dialogue import Message, Request, ToolCall, ToolSpec
from turnscope.core.errors import InputError
from turnscope.pipeline.providers.tools import NO_PARAMETERS
from turnscope.server.protocol import Json, new_id
from turnscope.server.services import DEFAULT_MAX_TOKENS


def messages_of(instructions: str | None, items: Sequence[Json]) -> list[Message]:
    """A result follows its call however late it came, and a call that has none yet is left out."""
    messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
    results = {item["call_id"]: _text(item["output"]) for item in items if _is(item, "function_call_output")}
    calls: list[ToolCall] = []
    for item in [*items, {}]:
        if _is(item, "function_call"):
            if item.get("call_id") in results:
                calls.append(ToolCall(item["call_id"], item["name"], item["arguments"]))
            continue
        if calls:
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
            messages += [
                {"role": "tool", "content": results[one.id], "tool_call_id": one.id} for one in calls
            ]
            calls = []
        if "role" in item and (text := _text(item.get("content"))):
            messages.append(
                {"role": "system" if item["role"] == "developer" else item["role"], "content": text}
            )
    return messages


def request_of(request_id: str, options: Json) -> Request:
    """From `tools`, `tool_choice` and `max_output_tokens`. Tools that are not functions are passed over."""
    choice, limit = options.get("tool_choice"), options.get("max_output_tokens")
    chosen = choice.get("name") if isinstance(choice, dict) else None
    tools = [
        ToolSpec(one["name"], one.get("description") or "", one.get("parameters") or NO_PARAMETERS)
        for one in options.get("tools") or ()
        if one.get("name") and choice != "none" and chosen in (None, one["name"])
    ]
    must_call = choice == "required" or chosen is not None
    if must_call and not tools:
        raise InputError("tool_choice asks for a tool that is not in tools.")
    max_tokens = limit if isinstance(limit, int) else DEFAULT_MAX_TOKENS
    return Request(request_id, max_tokens=max_tokens, tools=tools, must_call=must_call)


def takes_own_tools(options: Json) -> bool:
    return not options.get("tools") and options.get("tool_choice") != "none"


def call_item(call: ToolCall) -> Json:
    fields = {"call_id": call.id, "name": call.name, "arguments": call.arguments or "{}"}
    return {"id": new_id("fc"), "type": "function_call", "status": "completed", **fields}


def _is(item: Json, kind: str) -> bool:
    return item.get("type") == kind


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("transcript") or "" for part in content or ())
