"""Settings as a commented TOML file that reads back the same."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from turnscope.config.settings import Settings

_WIDTH = 100


def settings_toml(settings: Settings, heading: str) -> str:
    lines = [
        *_comment(heading),
        *_comment("Keys are never written here. Nor is a URL's password or query: add those back."),
    ]
    for name, section in settings:
        if isinstance(section, BaseModel):
            lines += _section(name, section)
    lines += ["", *_comment(str(Settings.model_fields["budget"].description)), "[budget]"]
    return (
        "\n".join([*lines, *(f"{_value(name)} = {_value(limit)}" for name, limit in settings.budget.items())])
        + "\n"
    )


def _section(name: str, section: BaseModel) -> Iterator[str]:
    yield from ("", f"[{name}]")
    for key, value in section.model_dump(mode="json", exclude={"fallback"}).items():
        yield from _comment(str(type(section).model_fields[key].description))
        yield f"# {key} =" if value is None else f"{key} = {_value(value)}"
    if backup := getattr(section, "fallback", None):
        yield from _section(f"{name}.fallback", backup)
    elif hasattr(section, "fallback") and "." not in name:
        yield from (
            "",
            "# Answers the same turn when the service above fails. It takes the same keys.",
            f"# [{name}.fallback]",
        )


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="# ")


def _value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = [
            f"{key if re.fullmatch('[A-Za-z0-9_-]+', key) else _value(key)} = {_value(one)}"
            for key, one in value.items()
        ]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return re.sub(
        "[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False)
    )
