"""What is probed: one target from the flags, or several from a file."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from turnscope.core.errors import InputError
from turnscope.core.text_files import read_toml
from turnscope.core.validation import Strict, validate
from turnscope.net.flux import flux_model
from turnscope.net.keys import DEEPGRAM, OPENAI, find_key
from turnscope.net.openai import models
from turnscope.net.openai.address import SpeechEndpoint, address_of, base_url_of

_OWN_KEYS = {
    "llm": ("protocol", "stream", "max_tokens"),
    "stt": ("protocol", "language", "finalize"),
    "tts": ("protocol", "voice", "sample_rate"),
    "realtime": ("voice",),
}
_TABLES = ("parameters", "headers")
_PROTOCOLS = {
    "llm": ("chat", "responses"),
    "stt": ("http", "deepgram", "deepgram-flux", "openai-realtime"),
    "tts": ("http", "openai-realtime"),
}


class Target(SpeechEndpoint):
    name: str = ""
    stream: bool = True
    max_tokens: int = Field(default=128, ge=0, le=10_000_000)
    protocol: (
        Literal["auto", "chat", "responses", "http", "deepgram", "deepgram-flux", "openai-realtime"] | None
    ) = None
    language: str = "en"
    finalize: bool = False

    @property
    def is_flux(self) -> bool:
        path = urlsplit(self.base_url or "").path.rstrip("/").removesuffix("/listen")
        return self.protocol == "deepgram-flux" or str(self.model).startswith("flux") or path.endswith("/v2")


class _File(Strict):
    target: list[Target] = Field(min_length=1)
    budget: dict[str, Any] = {}


def load_targets(kind: str, config: Path | None, flags: dict[str, Any]) -> list[Target]:
    """The targets to probe.

    `flags` holds only those that were given. They win over the file, for every target.
    """
    tables = _tables(kind, config) if config else [{}]
    merged = [
        table | flags | {name: _joined(table.get(name, {}), flags.get(name, {})) for name in _TABLES}
        for table in tables
    ]
    targets = [_completed(kind, validate(Target, table, "Bad option")) for table in merged]
    shared = Counter(target.name for target in targets)
    named = [
        target.model_copy(update={"name": f"{target.name} ({number})"}) if shared[target.name] > 1 else target
        for number, target in enumerate(targets, 1)
    ]
    for target in named:
        if target.protocol in ("deepgram", "deepgram-flux"):
            find_key(target, DEEPGRAM)
        else:
            address_of(target)
    return named


def _joined(own: Any, given: dict[str, Any]) -> Any:
    return own | given if isinstance(own, dict) else own


def recorded(kind: str, target: Target) -> dict[str, Any]:
    """A target as run.json stores it: the keys that bear on this kind of probe, with no secrets."""
    others = {name for own in _OWN_KEYS.values() for name in own} - set(_OWN_KEYS[kind])
    return target.model_dump(mode="json", exclude=others)


def _tables(kind: str, config: Path) -> list[dict[str, Any]]:
    values = read_toml(config)
    if "target" not in values and isinstance(section := values.get(kind), dict):
        # The pipeline's own settings file.
        provider = section.get("provider", "openai")
        if provider not in ("openai", "deepgram", "deepgram-flux"):
            raise InputError(
                f"[{kind}] in {config} is not an API that the probe speaks. Name it as a [[target]]."
            )
        table = {name: value for name, value in section.items() if name in Target.model_fields}
        limits = table.get("max_tokens"), section.get("reasoning_tokens")
        if isinstance(limits[0], int) and isinstance(limits[1], int):
            table["max_tokens"] = limits[0] + limits[1]
        tables = [table | ({} if provider == "openai" else {"protocol": provider})]
    elif isinstance(values.get("target"), list):
        validate(_File, values, str(config))
        tables = values["target"]
    else:
        raise InputError(f"{config} names nothing to probe. Add a [[target]] table with base_url and model.")
    return tables


def _completed(kind: str, target: Target) -> Target:
    """The target with all that follows from its URL and model, so that run.json holds what was used."""
    protocol: str | None = None if target.protocol == "auto" else target.protocol
    if kind == "stt":
        protocol = protocol or _stt_protocol(target)
    elif protocol not in _PROTOCOLS.get(kind, ()) and protocol in ("http", "deepgram", "openai-realtime"):
        # A file of targets may serve several kinds of probe.
        protocol = None
    if protocol and protocol not in (known := _PROTOCOLS.get(kind, ())):
        raise InputError(
            f"probe {kind} does not speak {protocol}. Choose from: {', '.join(known) or 'none'}."
        )
    changes: dict[str, Any] = {"protocol": protocol}
    if protocol in ("deepgram", "deepgram-flux"):
        flux = target.is_flux
        model = flux_model(target.model, target.language) if flux else target.model or "nova-3"
        changes["protocol"] = "deepgram-flux" if flux else "deepgram"
    else:
        changes["base_url"] = target.base_url or OPENAI.gateway
        model = target.model or _default_model(kind, protocol, OPENAI.hosts(base_url_of(target)))
        if kind == "stt" and protocol == "openai-realtime" and models.lacks_turn_detection(model):
            changes["finalize"] = True
    return target.model_copy(update=changes | {"model": model, "name": target.name or model})


def _stt_protocol(target: Target) -> str:
    url, model = urlsplit(target.base_url or ""), target.model or ""
    if (
        "deepgram" in url.netloc
        or url.path.rstrip("/").endswith("/listen")
        or model.startswith("flux-general")
    ):
        return "deepgram"
    live = url.scheme.startswith("ws") or models.lacks_turn_detection(model)
    return "openai-realtime" if live else "http"


def _default_model(kind: str, protocol: str | None, at_openai: bool) -> str:
    if kind != "realtime" and (kind == "llm" or not at_openai):
        raise InputError("The probe needs a model. Add --model NAME, or `model` to each [[target]].")
    live = kind == "stt" and protocol == "openai-realtime"
    return models.LIVE_TRANSCRIPTION_MODEL if live else models.DEFAULT_MODELS[kind]
