"""Settings as a commented TOML file that reads back the same."""

import json
import shlex
import textwrap
from collections.abc import Collection
from typing import Any

import tomlkit
from pydantic import BaseModel
from tomlkit.items import Table

from turnscope.config.settings import Settings
from turnscope.core.notices import notify
from turnscope.core.secrets import hide_keys
from turnscope.pipeline.providers.registry import PROVIDERS
from turnscope.pipeline.tool_settings import result_text

_WIDTH = 98


def settings_toml(settings: Settings, heading: str) -> str:
    document = tomlkit.document()
    _comment(document, heading)
    _comment(document, "Keys are never written here. Nor is a URL's password or query: add those back.")
    for name, section in settings:
        if isinstance(section, BaseModel):
            document[name] = table = _section(name, section, PROVIDERS.get(name, ()))
            if getattr(section, "fallback", True) is None:
                table.add(tomlkit.nl())
                _comment(table, "Answers the same turn when the service above fails. It takes the same keys.")
                _comment(table, f"[{name}.fallback]")
    document["tools"] = _tools(settings)
    budget = tomlkit.table()
    _comment(budget, str(Settings.model_fields["budget"].description))
    budget.update({name: _plain(limit) for name, limit in settings.budget.items()})
    document["budget"] = budget
    return tomlkit.dumps(document)


def _tools(settings: Settings) -> Table:
    table = tomlkit.table(is_super_table=False)
    _comment(table, f"{Settings.model_fields['tools'].description} Name it [tools.NAME].")
    for name, tool in settings.tools.items():
        table[name] = _section(f"tools.{name}", tool)
    return table


def _section(name: str, section: BaseModel, providers: Collection[str] = ()) -> Table:
    table = tomlkit.table()
    for key, value in hide_keys(section.model_dump(mode="json", exclude={"fallback"})).items():
        if key == "provider" and providers:
            _comment(table, f"One of {', '.join(providers)}. The keys below are this one's.")
        _comment(table, str(type(section).model_fields[key].description))
        if value is None:
            _comment(table, f"{key} =")
        elif not _holds_null(value):
            table[key] = _plain(value)
        elif key == "result":
            # The model is given the same text.
            table[key] = result_text(value)
        else:
            flag = shlex.quote(f"{name}.{key}={json.dumps(value)}")
            remedy = f"{name}.{key} holds a null, which TOML lacks, so it is left out. Add --set {flag}"
            table.add(tomlkit.comment(remedy))
            notify(remedy)
    if fallback := getattr(section, "fallback", None):
        table["fallback"] = _section(f"{name}.fallback", fallback, providers)
    return table


def _holds_null(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_holds_null, inner))


def _comment(place: Table | tomlkit.TOMLDocument, text: str) -> None:
    for line in textwrap.wrap(text, _WIDTH):
        place.add(tomlkit.comment(line))


def _plain(value: Any) -> Any:
    """Tables go on their key's line, under its comment, and whole numbers lose their ".0"."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _plain(one) for key, one in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_plain, value))
        return array
    return int(value) if isinstance(value, float) and value.is_integer() else value
