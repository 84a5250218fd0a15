"""What a probe sends: prompts from a file, the bundled ones, or made-up text of a given length."""

import json
import random
import secrets
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from turnscope.core.errors import InputError
from turnscope.core.json_values import parse_json
from turnscope.core.notices import notify
from turnscope.core.text_files import read_text

BUNDLED = {name: Path(__file__).with_name(f"{name}_prompts.json") for name in ("llm", "tts")}
MAX_INPUT_TOKENS = 2_000_000
_MAX_NAME = 32
_SYSTEM_KEYS = ("system", "system_prompt")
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
        nonce, content = secrets.token_hex(4), first.get("content") or ""
        parts = isinstance(content, list)
        varied = [{"type": "text", "text": nonce}, *content] if parts else f"{nonce} {content}"
        return [first | {"content": varied}, *rest]


def of_length(tokens: int, cacheable: bool, seed: int) -> Prompt:
    words = random.Random(f"{seed}/{tokens}").choices(_WORDS, k=max(tokens - _OVERHEAD_TOKENS, 1))
    return Prompt(
        f"{tokens} tokens", [{"role": "user", "content": " ".join(words) + _QUESTION}], not cacheable
    )


def read_prompts(path: Path, cacheable: bool = True) -> list[Prompt]:
    ignored: set[str] = set()
    prompts = [
        replace(_prompt(_as_table(item), f"{path}, prompt {number}", ignored), uncacheable=not cacheable)
        for number, item in enumerate(_items(path), 1)
    ]
    _warn_of_ignored(ignored, path)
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
        whole = parse_json(text)
    except json.JSONDecodeError as error:
        fault = error
    except ValueError as error:
        raise InputError(f"{path} cannot be used: {error}. Mend it.") from error
    else:
        if isinstance(whole, dict) and "prompts" in whole:
            return _listed(whole, path)
        return whole if isinstance(whole, list) and not _is_conversation(whole) else [whole]
    items = []
    for number, line in lines:
        try:
            items.append(parse_json(line))
        except ValueError as error:
            if items or not isinstance(error, json.JSONDecodeError):
                raise InputError(f"{path}, line {number} is not JSON: {error}. Mend or remove it.") from error
            if named_json or text.startswith(("{", '["', "[\n", "[{")):
                raise InputError(
                    f"{path} is not valid JSON: {fault}. Mend it, or save plain lines as a .txt file."
                ) from error
            return [line for _, line in lines]
    return items


def _listed(whole: dict[str, Any], path: Path) -> list[Any]:
    """The items of a file's `prompts`. A system prompt beside them goes to each that has none."""
    _warn_of_ignored(whole.keys() - {"prompts", *_SYSTEM_KEYS}, path)
    shared = {name: whole[name] for name in _SYSTEM_KEYS if name in whole}
    listed = whole["prompts"]
    tables = map(_as_table, listed if isinstance(listed, list) and not _is_conversation(listed) else [listed])
    return [table if any(name in table for name in _SYSTEM_KEYS) else shared | table for table in tables]


def _warn_of_ignored(keys: Collection[str], path: Path) -> None:
    if keys:
        names = ", ".join(sorted(name[:40] for name in keys)[:10])
        notify(f"{path} has keys that are ignored: {names}. Give a request's parameters with --param.")


def _as_table(item: Any) -> dict[str, Any]:
    return item if isinstance(item, dict) else {"messages" if isinstance(item, list) else "prompt": item}


def _is_conversation(item: Any) -> bool:
    return (
        isinstance(item, list) and bool(item) and all(isinstance(one, dict) and "role" in one for one in item)
    )


def _prompt(table: dict[str, Any], source: str, ignored: set[str]) -> Prompt:
    """Adds the keys that it does not read to `ignored`."""
    source_key = next((name for name in ("messages", "prompt", "text") if name in table), "prompt")
    said = table.get(source_key)
    if source_key == "messages" and _is_conversation(said):
        messages = table["messages"]
    elif source_key != "messages" and isinstance(said, str) and said.strip():
        messages = [{"role": "user", "content": said}]
    else:
        raise InputError(f"{source} needs `prompt`, as text, or `messages`, each with a role and content.")
    messages = [
        *({"role": "system", "content": table[name]} for name in _SYSTEM_KEYS if table.get(name)),
        *messages,
    ]
    ignored |= table.keys() - {source_key, "name", "id", *_SYSTEM_KEYS}
    name = " ".join(str(table.get("name") or table.get("id") or messages[-1].get("content")).split())
    named = table.get("name") or len(name) <= _MAX_NAME
    return Prompt(name if named else name[: _MAX_NAME - 3] + "...", messages)
