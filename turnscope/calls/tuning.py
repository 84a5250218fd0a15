"""The settings that the live page may change between calls."""

import json
import shlex
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel

from turnscope.config.settings import Settings
from turnscope.core.errors import InputError
from turnscope.core.secrets import hide_keys
from turnscope.core.tables import nested
from turnscope.core.validation import validate

_PROMPT = "llm.system_prompt"
# None may name an address, a file, a key's variable or code to run. Nor may one be built into a real
# service, as those stay loaded.
_ANY_AGENT = (_PROMPT, "live.unreported_ms")
_CASCADE = (
    _PROMPT,
    "turn.silence_ms",
    "turn.patience_ms",
    "vad.stop_ms",
    "turn.speculate",
    "turn.word_cues",
    "barge_in.pause",
    "llm.history_turns",
    "tts.first_clause_words",
    "filler.after_ms",
    "filler.text",
    "greeting.text",
    "live.unreported_ms",
    # Only simulated services have these.
    "stt.latency_ms",
    "llm.latency_ms",
    "tts.latency_ms",
    "llm.failure_rate",
    "llm.reply",
)


def tunable(settings: Settings) -> dict[str, Any]:
    """The value of each key that the page may change."""
    keys = _ANY_AGENT if settings.speech_to_speech else _CASCADE
    places = {key: _place(settings, key) for key in keys}
    return {key: getattr(table, name) for key, (table, name) in places.items() if hasattr(table, name)}


def form_fields(settings: Settings) -> list[dict[str, Any]]:
    fields = []
    for key, value in tunable(settings).items():
        table, name = _place(settings, key)
        field = type(table).model_fields[name]
        types = (field.annotation, *get_args(field.annotation))
        kind = "checkbox" if bool in types else "text" if str in types else "number"
        fields.append(
            {
                "key": key,
                "value": hide_keys(value),
                "kind": "textarea" if key == _PROMPT else kind,
                "optional": type(None) in types,
                "about": field.description,
            }
        )
    return fields


def tuned(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    for key in changes.keys() - tunable(settings):
        raise InputError(f"The page cannot change {key!r:.80}. Run the command again, with --set.")
    tables = {}
    for section, values in nested(changes).items():
        table = getattr(settings, section)
        tables[section] = validate(type(table), _given(table) | values, f"Bad setting in [{section}]")
    return validate(Settings, _given(settings) | tables, "Bad setting")


def differences(before: Settings, after: Settings) -> list[str]:
    old = tunable(before)
    return [
        f"{key}: {_shown(value)}" if key == _PROMPT else f"{key}: {_shown(old[key])} → {_shown(value)}"
        for key, value in tunable(after).items()
        if value != old[key]
    ]


def as_flags(first: Settings, settings: Settings) -> str:
    """What the command that began with `first` needs besides, to begin with `settings`."""
    old, flags = tunable(first), []
    for key, value in tunable(settings).items():
        if value != old[key]:
            # --set reads null as a word where a key takes text.
            typed = "" if value is None and isinstance(old[key], str) else value
            flags += ["--set", f"{key}={_typed(typed)}"]
    return shlex.join(flags)


def _place(settings: Settings, key: str) -> tuple[BaseModel, str]:
    section, _, name = key.partition(".")
    return getattr(settings, section), name


def _given(table: BaseModel) -> dict[str, Any]:
    """Not a dump, which hides the keys in headers and addresses."""
    return {name: getattr(table, name) for name in table.model_fields_set}


def _typed(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if whole else hide_keys(value), ensure_ascii=False)


def _shown(value: Any) -> str:
    text = "none" if value is None else _typed(value)
    return text if len(text) <= 200 else f"{text[:200]}…"
