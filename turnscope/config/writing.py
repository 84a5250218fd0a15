"""Settings as a commented TOML file that reads back the same."""

import textwrap
from collections.abc import Collection
from typing import Any

import tomlkit
from pydantic import BaseModel
from tomlkit.items import Table

from turnscope.config.settings import Settings
from turnscope.core.secrets import hide_keys
from turnscope.pipeline.providers.registry import PROVIDERS

_WIDTH = 98


def settings_toml(settings: Settings, heading: str) -> str:
    document = tomlkit.document()
    _comment(document, heading)
    _comment(document, "Keys are never written here. Nor is a URL's password or query: add those back.")
    for name, section in settings:
        if isinstance(section, BaseModel):
            document[name] = table = _section(section, PROVIDERS.get(name, ()))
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
        table[name] = _section(tool)
    return table


def _section(section: BaseModel, providers: Collection[str] = ()) -> Table:
    table = tomlkit.table()
    for key, value in hide_keys(section.model_dump(mode="json", exclude={"fallback"})).items():
        if key == "provider" and providers:
            _comment(table, f"One of {', '.join(providers)}. The keys below are this one's.")
        _comment(table, str(type(section).model_fields[key].description))
        if value is None:
            _comment(table, f"{key} =")
        else:
            table[key] = _plain(value)
    if fallback := getattr(section, "fallback", None):
        table["fallback"] = _section(fallback, providers)
    return table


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
