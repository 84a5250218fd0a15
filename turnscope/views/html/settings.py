"""A run's settings, parted into those that had an effect and those that had none."""

from collections.abc import Mapping
from typing import Any

from turnscope.core.tables import dotted
from turnscope.results.manifest import Manifest


def parted_settings(manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any]]:
    """The used settings and the unused, by their dotted names. One with no value is in neither."""
    idle = _idle_sections(manifest)
    used: dict[str, Any] = {}
    unused: dict[str, Any] = {}
    for section, values in manifest.settings.items():
        for key, value in dotted(values).items():
            if value not in (None, "", [], {}):
                (unused if section in idle else used)[f"{section}.{key}"] = value
    return used, unused


def _idle_sections(manifest: Manifest) -> set[str]:
    settings: Mapping[str, Mapping[str, Any]] = manifest.settings
    idle = {"caller", "line", "output"} if manifest.command == "live" else {"live"}
    idle |= {"vad", "turn", "barge_in", "stt", "llm", "tts"} if "model" in manifest.services else {"realtime"}
    idle |= set() if manifest.devices else {"compute"}
    idle |= set() if settings.get("filler", {}).get("after_ms") is not None else {"filler"}
    line = settings.get("line", {})
    impaired = line.get("codec") != "none" or any(isinstance(one, float) and one for one in line.values())
    return idle if impaired else idle | {"line"}
