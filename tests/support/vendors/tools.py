"""What the stand-in models call, and the vendors' documented rules for tools and their results."""

import json
import re
import secrets
from dataclasses import astuple, dataclass
from itertools import takewhile

from turnscope.core.dialogue import ToolCall

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass(frozen=True)
class SignedCall(ToolCall):
    """As Gemini's has it, with reasoning that must be sent back."""

    signature: str

    def to_json(self):
        return super().to_json() | {"extra_content": {"google": {"thought_signature": self.signature}}}


class ToolScript:
    def _calls_due(self, offered, rounds_done):
        """With no `tool_rounds`, it calls the first tool once in each turn."""
        if not offered:
            return []
        rounds = [[(offered[0], {})]] if self.tool_rounds is None else self.tool_rounds
        calls = [
            ToolCall(f"t{secrets.token_hex(6)}", name, given if isinstance(given, str) else json.dumps(given))
            for name, given in (rounds[rounds_done] if rounds_done < len(rounds) else ())
        ]
        if calls and self.signs_calls:
            self.signatures[calls[0].id] = secrets.token_hex(8)
            calls[0] = SignedCall(*astuple(calls[0]), self.signatures[calls[0].id])
        return calls


def _this_turn(messages, is_question):
    return list(takewhile(lambda message: not is_question(message), reversed(messages)))


def _offer_fault(tools, schema_key):
    for tool in tools:
        if not _NAME.fullmatch(tool.get("name", "")):
            return "tools: a name is missing, or does not match the pattern."
        if tool.get(schema_key, {}).get("type") != "object":
            return f"tools: {schema_key} must be a JSON Schema of type object."
        if '"$ref"' in json.dumps(tool) and "$defs" not in tool[schema_key]:
            return "tools: a reference points to nothing."
    return None


def _signature_fault(call_ids, signatures, sent):
    missing = [one for one in call_ids if one in signatures and signatures[one] not in json.dumps(sent)]
    return f"The reasoning behind {missing[0]} must be passed back." if missing else None


def chat_rounds(body):
    turn = _this_turn(body["messages"], lambda message: message["role"] == "user")
    return sum(bool(message.get("tool_calls")) for message in turn)


def chat_fault(body, signatures):
    if body.get("tools") == [] or (body.get("tool_choice") and not body.get("tools")):
        return "tools must not be empty, and tool_choice needs it."
    waiting = set()
    for message in [*body["messages"], {"role": "end"}]:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting or message.get("content") is None:
                return (
                    "A message with role 'tool' must be a response to a preceding message with 'tool_calls'."
                )
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            return "An assistant message with 'tool_calls' must be followed by a tool message for each."
        calls = message.get("tool_calls", [])
        waiting = {call["id"] for call in calls}
        if any(
            call["type"] != "function" or not isinstance(call["function"]["arguments"], str) for call in calls
        ):
            return "Invalid type for 'tool_calls': a function's arguments are a string."
        if fault := _signature_fault(waiting, signatures, message):
            return fault
    return _offer_fault([tool.get("function", {}) for tool in body.get("tools") or ()], "parameters")


def responses_rounds(body):
    turn = _this_turn(body["input"], lambda item: item.get("role") == "user") if body.get("tools") else []
    kinds = "".join("c" if item.get("type") == "function_call" else " " for item in turn)
    return len(kinds.split())


def responses_fault(body, signatures, reasons):
    items = body["input"] if isinstance(body["input"], list) else []
    if any(item.get("role") == "tool" or "tool_calls" in item or "function" in item for item in items):
        return "Unknown parameter in input: tool calls and results are items of their own."
    calls, outputs = (
        sorted(item["call_id"] for item in items if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    )
    if calls != outputs:
        return "No tool output found for a function call, or no call for an output."
    if "reasoning.encrypted_content" in (body.get("include") or ()) and not reasons:
        return "Encrypted content is not supported with this model."
    return _signature_fault(calls, signatures, items) or _offer_fault(body.get("tools") or (), "parameters")


def _blocks(message, kind):
    content = message["content"]
    return [block for block in content if block["type"] == kind] if isinstance(content, list) else []


def anthropic_rounds(body):
    turn = _this_turn(body["messages"], lambda one: one["role"] == "user" and not _blocks(one, "tool_result"))
    return sum(bool(_blocks(message, "tool_use")) for message in turn)


def anthropic_fault(body, signatures):
    waiting = []
    for message in [*body["messages"], {"content": ""}]:
        if sorted(block["tool_use_id"] for block in _blocks(message, "tool_result")) != waiting:
            return "Each tool_use block must have a corresponding tool_result block in the next message."
        if any(not block["text"].strip() for block in _blocks(message, "text")):
            return "text content blocks must contain non-whitespace text"
        if any(not isinstance(block["input"], dict) for block in _blocks(message, "tool_use")):
            return "tool_use.input: Input should be a valid dictionary"
        waiting = sorted(block["id"] for block in _blocks(message, "tool_use"))
        if fault := _signature_fault(waiting, signatures, message["content"][:1]):
            return fault
    return _offer_fault(body.get("tools") or (), "input_schema")
