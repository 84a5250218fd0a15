"""Settings from a preset, a file and --set, with later ones winning."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from datetime import date, time
from pathlib import Path
from typing import Any, get_args

from turnscope.audio_fixtures.scenario import BUNDLED_AGENTS
from turnscope.config.presets import PRESETS
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError, suggest
from turnscope.core.json_values import MAX_DEPTH, check_json
from turnscope.core.notices import notify
from turnscope.core.tables import merged, nested
from turnscope.core.text_files import read_text, read_toml, user_path
from turnscope.core.validation import validate
from turnscope.net.openai.address import default_model
from turnscope.pipeline.service_settings import ServiceSettings
from turnscope.pipeline.settings import FIXED_SILENCE_MS, LOCAL_MODELS, TurnSettings
from turnscope.pipeline.tool_settings import ToolSettings

# A setting's description begins so if only that provider reads it.
_ONLY_FOR = re.compile(r"For (sim|local|openai)\b")
_RULE_KEYS = frozenset({"quick_ms", "patience_ms", "word_cues"})
_HOSTED_ONLY = ("base_url", "api_key_env", "parameters")


def load_settings(
    preset: str = "local", config: Path | None = None, overrides: Sequence[str] = ()
) -> Settings:
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. {suggest(preset, PRESETS)}")
    source = (
        "Bad setting" if config is None else f"Bad setting in {config}" + (" or --set" if overrides else "")
    )
    values = user_values(config, overrides)
    settings = changed_settings(PRESETS[preset], values, source)
    for name, service in settings.services.items():
        _warn_of_unread(name, service, values.get(name, {}))
        if service.backup:
            _warn_of_unread(f"{name}.fallback", service.backup, values[name].get("fallback", {}))
    for name in ("quick_ms", "threshold") if settings.turn.provider == "scored" else ():
        if getattr(settings.turn, name) != TurnSettings.model_fields[name].default:
            notify(f"turn.{name} has no effect, as turn.provider is scored.")
    return settings


def _warn_of_unread(section: str, service: ServiceSettings, given: Mapping[str, Any]) -> None:
    """A file from `turnscope config` holds every key, so only one that is not at its default counts."""
    for name, field in type(service).model_fields.items():
        only_for = _ONLY_FOR.match(field.description or "")
        unread = only_for and only_for[1] != service.provider
        unread = unread or (name in _HOSTED_ONLY and service.provider in ("local", "sim"))
        # A saved copy of a preset may get another provider.
        usual = [preset.get(section, {}).get(name, field.default) for preset in PRESETS.values()]
        if unread and name in given and getattr(service, name) not in usual:
            notify(f"{section}.{name} has no effect, as {section}.provider is {service.provider}.")


def user_values(config: Path | None, overrides: Sequence[str]) -> dict[str, Any]:
    if config and not config.is_file():
        config = BUNDLED_AGENTS.get(str(config), config)
    values = _with_prompt_read(read_toml(config), config.parent) if config else {}
    for override in overrides:
        values = merged(values, _with_prompt_read(_parse_override(override), Path()))
    return values


def _with_prompt_read(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`values` with the text of `llm.system_prompt_file`, which is relative to `folder`, in its place."""
    llm = values.get("llm")
    if not isinstance(llm, dict) or not isinstance(llm.get("system_prompt_file"), str):
        return values
    if "system_prompt" in llm:
        raise InputError("llm.system_prompt and llm.system_prompt_file are both set. Remove one of them.")
    rest = dict(llm)
    path = folder / user_path(rest.pop("system_prompt_file"))
    if not (prompt := read_text(path).strip()):
        raise InputError(f'{path} is empty. For no system prompt, set llm.system_prompt = "".')
    return values | {"llm": rest | {"system_prompt": prompt}}


def budgets_in(config: Path, only_beside: str | None = None) -> dict[str, float | str]:
    """A settings file's budgets.

    With `only_beside`, a file that lacks that table has budgets for something else.
    """
    values = read_toml(config)
    table = values.get("budget", {}) if only_beside is None or only_beside in values else {}
    return validate(Settings, {"budget": table}, f"Bad setting in {config}").budget


def changed_settings(base: Mapping[str, Any], changes: Mapping[str, Any], source: str) -> Settings:
    values = merged(base, _with_turn_provider(base, _with_whole_limits(changes)))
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


def _with_turn_provider(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """The keys of the `silence` provider choose it, and a fixed timeout keeps its own default."""
    turn = changes.get("turn")
    if not isinstance(turn, Mapping) or base.get("turn", {}).get("provider", "scored") != "scored":
        return changes
    provider = turn.get("provider", "scored" if _RULE_KEYS.isdisjoint(turn) else "silence")
    implied = {} if provider == "scored" else {"provider": provider, "silence_ms": FIXED_SILENCE_MS}
    return {**changes, "turn": implied | dict(turn)}


def _with_whole_limits(changes: Mapping[str, Any]) -> dict[str, Any]:
    """A `max_tokens` that the user gives with no `reasoning_tokens` is the whole limit."""

    def whole(llm: Any) -> Any:
        if not isinstance(llm, Mapping):
            return llm
        fallback = {"fallback": whole(llm["fallback"])} if "fallback" in llm else {}
        return ({"reasoning_tokens": 0} if "max_tokens" in llm else {}) | dict(llm) | fallback

    return {name: whole(table) if name == "llm" else table for name, table in changes.items()}


def _default_model(name: str, service: ServiceSettings) -> str | None:
    if service.provider == "openai":
        return default_model(name, service)
    return LOCAL_MODELS[name] if service.provider == "local" else None


def _parse_override(override: str) -> dict[str, Any]:
    name, equals, text = override.partition("=")
    path = name.strip().split(".")
    if not equals or len(path) < 2:
        raise InputError("--set takes section.key=value, such as --set turn.silence_ms=400.")
    if _takes_text(path) and not text.lstrip().startswith(("'", '"')):
        return typed_table({".".join(path): json.dumps(text)}, "--set")
    return typed_table({".".join(path): text}, "--set")


def typed_table(texts: Mapping[str, str], flag: str) -> dict[str, Any]:
    """The values of a flag such as --param, with dots in their names as tables."""
    values = {}
    for name, text in texts.items():
        try:
            if name.count(".") > MAX_DEPTH:
                raise RecursionError
            check_json(value := _typed_value(text))
        except RecursionError:
            raise InputError(
                f"{flag} {name[:40]} is nested more than {MAX_DEPTH} deep. Flatten it."
            ) from None
        except ValueError as error:
            raise InputError(f"{flag} {name[:80]} cannot be used: {error}.") from None
        values[name] = value
    return nested(values)


def _typed_value(text: str) -> Any:
    """A number, list or table if it reads as one in JSON or TOML, and otherwise the text itself."""
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    except ValueError:
        raise ValueError("it holds a number that is too large") from None
    return text if isinstance(value, date | time) else value


def _takes_text(path: Sequence[str]) -> bool:
    """Whether a setting holds text, so that llm.reply=42 stays text."""
    kind: Any = Settings
    if path[-2] == "headers":
        return True
    if path[0] == "tools" and len(path) == 3:
        kind, path = ToolSettings, path[2:]
    for key in (key for key in path if key != "fallback"):
        if key not in getattr(kind, "model_fields", {}):
            return False
        kind = kind.model_fields[key].annotation
    return kind is str or get_args(kind) == (str, type(None))
