"""Settings from a preset, a file and --set, with later ones winning."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, time
from pathlib import Path
from typing import Any, get_args

from turnscope.config.presets import PRESETS
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError, suggest
from turnscope.core.tables import merged, nested
from turnscope.core.text_files import read_toml
from turnscope.core.validation import validate
from turnscope.pipeline.service_settings import ServiceSettings
from turnscope.pipeline.settings import LOCAL_MODELS

# The names that compatible servers take for whatever they have loaded.
_COMPATIBLE_MODELS = {"stt": "whisper-1", "tts": "tts-1"}
# Speech has no default, as OpenAI's Speech API models end on 2027-01-06.
_OPENAI_MODELS = {"stt": "gpt-transcribe"}


def load_settings(
    preset: str = "local", config: Path | None = None, overrides: Sequence[str] = ()
) -> Settings:
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. {suggest(preset, PRESETS)}")
    source = (
        "Bad setting" if config is None else f"Bad setting in {config}" + (" or --set" if overrides else "")
    )
    return changed_settings(PRESETS[preset], user_values(config, overrides), source)


def user_values(config: Path | None, overrides: Sequence[str]) -> dict[str, Any]:
    values = read_toml(config) if config else {}
    for override in overrides:
        values = merged(values, _parse_override(override))
    return values


def budgets_in(config: Path, only_beside: str | None = None) -> dict[str, float | str]:
    """A settings file's budgets.

    With `only_beside`, a file that lacks that table has budgets for something else.
    """
    values = read_toml(config)
    table = values.get("budget", {}) if only_beside is None or only_beside in values else {}
    return validate(Settings, {"budget": table}, f"Bad setting in {config}").budget


def changed_settings(base: Mapping[str, Any], changes: Mapping[str, Any], source: str) -> Settings:
    values = merged(base, changes)
    settings = validate(Settings, values, source)
    for name, service in settings.services.items():
        implied: dict[str, Any] = {}
        if "model" not in changes.get(name, {}):
            # The base's model belongs to the base's provider.
            kept = service.provider == base.get(name, {}).get("provider", "local")
            implied["model"] = (service.model if kept else None) or _default_model(name, service)
        if backup := service.backup:
            inherited = {key: getattr(service, key) for key in service.inherited}
            inherited["model"] = _default_model(name, backup)
            implied["fallback"] = {k: v for k, v in inherited.items() if k not in backup.model_fields_set}
        values = merged(values, {name: implied})
    return validate(Settings, values, source)


def _default_model(name: str, service: ServiceSettings) -> str | None:
    if service.provider == "openai":
        return (_COMPATIBLE_MODELS if service.base_url else _OPENAI_MODELS).get(name)
    return LOCAL_MODELS[name] if service.provider == "local" else None


def _parse_override(override: str) -> dict[str, Any]:
    name, equals, text = override.partition("=")
    path = name.strip().split(".")
    if not equals or len(path) < 2:
        raise InputError("--set takes section.key=value, such as --set turn.silence_ms=400.")
    value = typed_value(text)
    if _takes_text(path) and not isinstance(value, str):
        value = text
    return nested({".".join(path): value})


def typed_value(text: str) -> Any:
    """A number, list or table if it reads as one in JSON or TOML, and otherwise the text itself."""
    with suppress(ValueError):
        return json.loads(text)
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    return text if isinstance(value, date | time) else value


def _takes_text(path: Sequence[str]) -> bool:
    """Whether a setting holds text, so that llm.reply=42 stays text."""
    kind: Any = Settings
    for key in (key for key in path if key != "fallback"):
        if key not in getattr(kind, "model_fields", {}):
            return False
        kind = kind.model_fields[key].annotation
    return kind is str or get_args(kind) == (str, type(None))
