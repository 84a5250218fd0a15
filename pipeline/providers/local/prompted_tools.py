"""Tools for a local model, as text: the tags that SmolLM2, Hermes and Qwen models are trained on."""

import json
from collections.abc import Sequence

from turnscope.core.dialogue import Message, ToolCall, ToolSpec, new_call_id
from turnscope.core.failure import ServiceError
from turnscope.core.json_values import parse_json
from turnscope.core.secrets import brief

OPEN, _CLOSE = "<tool_call>", "</tool_call>"
# Room for the calls, besides the limit on what is spoken.
CALL_TOKENS = 200
_OFFER = """You have access to the following tools:
<tools>{tools}</tools>

To call tools, reply in this format and with no other text:
<tool_call>[
{{"name": "func_name1", "arguments": {{"argument1": "value1"}}}}
]</tool_call>
If no tool is needed, answer the caller in plain words."""
_AFTER_RESULTS = "Tell me that in plain words."


def as_text(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
    """The conversation in the roles that any chat template has, which still alternate."""
    plain: list[Message] = []
    names: dict[str, str] = {}
    for index, message in enumerate(messages):
        role, content = message["role"], message["content"]
        if calls := message.get("tool_calls"):
            names = {call.id: call.name for call in calls}
            written = (f'{{"name": "{call.name}", "arguments": {call.arguments or "{}"}}}' for call in calls)
            content += f"{OPEN}[{', '.join(written)}]{_CLOSE}"
        elif role == "tool":
            role, name = "user", names.get(message.get("tool_call_id", ""), "")
            earlier = plain.pop()["content"] if index and messages[index - 1]["role"] == "tool" else ""
            content = (
                f"{earlier.removesuffix(_AFTER_RESULTS)}The tool {name} answered: {content}\n{_AFTER_RESULTS}"
            )
        plain.append({"role": role, "content": content})
    if tools:
        offered = json.dumps([{"type": "function", "function": tool.to_json()} for tool in tools])
        own = plain.pop(0)["content"] if plain[0]["role"] == "system" else ""
        plain.insert(0, {"role": "system", "content": f"{own}\n\n{_OFFER.format(tools=offered)}".lstrip()})
    return plain


class CallReader:
    """Splits a reply into speech and calls. Nothing after the first opening tag is spoken."""

    def __init__(self, opened: bool = False) -> None:
        self._held = OPEN if opened else ""

    @property
    def calling(self) -> bool:
        return self._held.startswith(OPEN)

    @property
    def finished(self) -> bool:
        """Whether the model has gone on past its calls, as a small one does to make up their results."""
        closed, rest = self._held.rpartition(_CLOSE)[1:]
        return bool(closed) and not (OPEN.startswith(rest.strip()) or rest.lstrip().startswith(OPEN))

    def feed(self, text: str) -> str:
        """The part of `text` to speak. What may be the start of a tag is held back."""
        text = self._held + text
        start = text.find(OPEN)
        if start < 0:
            start = text.rfind("<")
            start = start if start >= 0 and OPEN.startswith(text[start:]) else len(text)
        self._held = text[start:]
        return text[:start]

    def calls(self) -> list[ToolCall]:
        found = []
        for tagged in self._held.split(OPEN)[1:]:
            try:
                value = parse_json(tagged.partition(_CLOSE)[0])
                found += [
                    ToolCall(new_call_id(), str(one["name"]), json.dumps(one.get("arguments", {})))
                    for one in (value if isinstance(value, list) else [value])
                ]
            except (ValueError, KeyError, TypeError):
                raise ServiceError(f"it wrote a tool call that cannot be read: {brief(tagged)}") from None
        return found
