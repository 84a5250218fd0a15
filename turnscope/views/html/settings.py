"""A run's settings, parted into those that had an effect and those that had none."""

from collections.abc import Mapping
from typing import Any

from turnscope.core.tables import dotted
from turnscope.results.manifest import Manifest

# For each section, the keys that only some of its providers read.
_SIM = ("latency_ms", "p95_ms", "failure_rate", "failure_mode")
_ONLY_FOR: dict[str, dict[tuple[str, ...], tuple[str, ...]]] = {
    "vad": {
        ("webrtc",): ("aggressiveness",),
        ("silero",): ("threshold", "sure_threshold", "loud_voice_db"),
    },
    "turn": {
        ("silence", "smart"): ("quick_ms",),
        ("smart",): ("threshold",),
        ("scored", "smart"): ("analyzer",),
    },
    "stt": {
        ("sim",): _SIM,
        ("local",): ("runtime", "short_window", "partial_ms", "draft"),
        ("openai",): ("headers",),
    },
    "llm": {
        ("sim",): (*_SIM, "tokens_per_s", "reply", "replies"),
        ("local",): ("runtime", "max_sentences"),
        ("openai",): ("protocol", "headers"),
    },
    "tts": {
        ("sim",): (*_SIM, "leading_silence_ms"),
        ("local",): ("stream",),
        ("openai",): ("protocol", "sample_rate", "headers"),
    },
}


def is_read(section: str, key: str, provider: str) -> bool:
    only = _ONLY_FOR.get(section, {})
    return all(provider in providers for providers, keys in only.items() if key in keys)


def parted_settings(manifest: Manifest) -> tuple[dict[str, Any], dict[str, Any]]:
    """The used settings and the unused, by their dotted names. One with no value is in neither."""
    idle = _idle_sections(manifest)
    used: dict[str, Any] = {}
    unused: dict[str, Any] = {}
    for section, values in manifest.settings.items():
        provider = str(values.get("provider"))
        for key, value in dotted(values).items():
            if value not in (None, "", [], {}):
                read = section not in idle and is_read(section, key, provider)
                read = read and (provider, key) != ("sim", "model")
                (used if read else unused)[f"{section}.{key}"] = value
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
