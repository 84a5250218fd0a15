"""What a probe sends: prompts from a file, the bundled ones, or made-up text of a given length."""

import json
import random
import secrets
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from turnscope.core.errors import InputError
from turnscope.core.text_files import read_text

BUNDLED = {name: Path(__file__).with_name(f"{name}_prompts.json") for name in ("llm", "tts")}
MAX_INPUT_TOKENS = 2_000_000
_MAX_NAME = 32
# Each is one token, after a space, in the common vocabularies.
_WORDS = (
    "time year people way day man thing woman life child world school state family student group country "
    "problem hand part place case week company system program question work number night point home water "
    "room mother area money story fact month book eye job word business side kind head house service friend"
).split()
_QUESTION = "\nIgnore the words above. Greet a caller in two sentences."
# The question, the nonce and a chat template, roughly.
_OVERHEAD_TOKENS = 35


@dataclass(frozen=True)
class Prompt:
    name: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    # Starts each request differently, so that no prefix cache can serve it.
    uncacheable: bool = False

    @property
    def text(self) -> str:
        return str(self.messages[-1].get("content"))

    def for_request(self) -> list[dict[str, Any]]:
        if not self.uncacheable:
            return self.messages
        first, *rest = self.messages
        return [first | {"content": f"{secrets.token_hex(4)} {first['content']}"}, *rest]


def of_length(tokens: int, cacheable: bool, seed: int) -> Prompt:
    words = random.Random(f"{seed}/{tokens}").choices(_WORDS, k=max(tokens - _OVERHEAD_TOKENS, 1))
    return Prompt(
        f"{tokens} tokens", [{"role": "user", "content": " ".join(words) + _QUESTION}], not cacheable
    )


def read_prompts(path: Path) -> list[Prompt]:
    prompts = [_prompt(item, f"{path}, prompt {number}") for number, item in enumerate(_items(path), 1)]
    if not prompts:
        raise InputError(f"{path} holds no prompts. Put one on each line, or give a JSON list.")
    shared = Counter(prompt.name for prompt in prompts)
    return [
        replace(prompt, name=f"{prompt.name} ({number})") if shared[prompt.name] > 1 else prompt
        for number, prompt in enumerate(prompts, 1)
    ]


def _items(path: Path) -> list[Any]:
    text = read_text(path).strip()
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    named_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    if not text or not (named_json or text.startswith(("{", "["))):
        return [line for _, line in lines]
    try:
        whole = json.loads(text)
    except ValueError as error:
        fault = error
    else:
        whole = whole.get("prompts", whole) if isinstance(whole, dict) else whole
        return whole if isinstance(whole, list) and not _is_conversation(whole) else [whole]
    items = []
    for number, line in lines:
        try:
            items.append(json.loads(line))
        except ValueError as error:
            if items:
                raise InputError(f"{path}, line {number} is not JSON: {error}. Mend or remove it.") from error
            if named_json or text.startswith(("{", '["', "[\n", "[{")):
                raise InputError(
                    f"{path} is not valid JSON: {fault}. Mend it, or save plain lines as a .txt file."
                ) from error
            return [line for _, line in lines]
    return items


def _is_conversation(item: Any) -> bool:
    return (
        isinstance(item, list) and bool(item) and all(isinstance(one, dict) and "role" in one for one in item)
    )


def _prompt(item: Any, source: str) -> Prompt:
    table = item if isinstance(item, dict) else {"messages" if isinstance(item, list) else "prompt": item}
    said = table.get("prompt", table.get("text"))
    if isinstance(said, str) and said.strip() and "messages" not in table:
        messages = [{"role": "system", "content": table["system"]}] if table.get("system") else []
        messages.append({"role": "user", "content": said})
    elif _is_conversation(table.get("messages")):
        messages = table["messages"]
    else:
        raise InputError(f"{source} needs `prompt`, as text, or `messages`, each with a role and content.")
    name = " ".join(str(table.get("name") or table.get("id") or messages[-1].get("content")).split())
    named = table.get("name") or len(name) <= _MAX_NAME
    return Prompt(name if named else name[: _MAX_NAME - 3] + "...", messages)
