"""What is probed: one target from the flags, or several from a file."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from turnscope.core.errors import InputError
from turnscope.core.text_files import read_toml
from turnscope.core.validation import Strict, validate
from turnscope.pipeline.providers.keys import DEEPGRAM, OPENAI, Vendor, find_key
from turnscope.pipeline.providers.openai.realtime import DEFAULT_MODEL
from turnscope.pipeline.service_settings import Endpoint

_OWN_KEYS = {
    "llm": ("stream", "max_tokens"),
    "stt": ("protocol", "language", "finalize"),
    "tts": ("voice", "sample_rate"),
    "realtime": ("voice",),
}


class Target(Endpoint):
    name: str = ""
    stream: bool = True
    max_tokens: int = Field(default=128, ge=0)
    protocol: Literal["http", "deepgram", "openai-realtime"] | None = None
    language: str = "en"
    finalize: bool = False
    voice: str | None = None
    sample_rate: int = Field(default=24_000, ge=8000, le=384_000)

    @property
    def vendor(self) -> Vendor:
        return DEEPGRAM if self.protocol == "deepgram" else OPENAI


class _File(Strict):
    target: list[Target] = Field(min_length=1)
    budget: dict[str, Any] = {}


def load_targets(kind: str, config: Path | None, flags: dict[str, Any]) -> list[Target]:
    """The targets to probe.

    `flags` holds only those that were given. They win over the file, for every target.
    """
    tables = _tables(kind, config) if config else [{}]
    merged = [
        table | flags | {"parameters": table.get("parameters", {}) | flags.get("parameters", {})}
        for table in tables
    ]
    targets = [_completed(kind, validate(Target, table, "Bad option")) for table in merged]
    shared = Counter(target.name for target in targets)
    named = [
        target.model_copy(update={"name": f"{target.name} ({number})"}) if shared[target.name] > 1 else target
        for number, target in enumerate(targets, 1)
    ]
    for target in named:
        find_key(target, target.vendor)
    return named


def recorded(kind: str, target: Target) -> dict[str, Any]:
    """A target as run.json stores it: the keys that bear on this kind of probe, with no secrets."""
    others = {name for own in _OWN_KEYS.values() for name in own} - set(_OWN_KEYS[kind])
    return target.model_dump(mode="json", exclude=others)


def _tables(kind: str, config: Path) -> list[dict[str, Any]]:
    values = read_toml(config)
    if "target" not in values and isinstance(section := values.get(kind), dict):
        # The pipeline's own settings file.
        if section.get("provider", "openai") not in ("openai", "deepgram"):
            raise InputError(
                f"[{kind}] in {config} is not an API that the probe speaks. Name it as a [[target]]."
            )
        table = {name: value for name, value in section.items() if name in Target.model_fields}
        tables = [table | ({"protocol": "deepgram"} if section.get("provider") == "deepgram" else {})]
    elif isinstance(values.get("target"), list):
        validate(_File, values, str(config))
        tables = values["target"]
    else:
        raise InputError(f"{config} names nothing to probe. Add a [[target]] table with base_url and model.")
    return tables


def _completed(kind: str, target: Target) -> Target:
    url, protocol = urlsplit(target.base_url or ""), target.protocol
    if kind == "stt" and protocol is None:
        deepgram = "deepgram" in url.netloc or url.path.rstrip("/").endswith("/listen")
        protocol = "deepgram" if deepgram else "openai-realtime" if url.scheme.startswith("ws") else "http"
    model = target.model or (
        DEFAULT_MODEL if kind == "realtime" else "nova-3" if protocol == "deepgram" else None
    )
    if not model:
        raise InputError("The probe needs a model. Add --model NAME, or `model` to each [[target]].")
    return target.model_copy(update={"protocol": protocol, "model": model, "name": target.name or model})
