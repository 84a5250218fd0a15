"""Every provider, by its settings class. A section's `provider` chooses the class that reads the rest."""

from typing import Any

from pydantic import TypeAdapter

from turnscope.core.errors import suggest
from turnscope.core.notices import notify
from turnscope.core.validation import Strict, key_error
from turnscope.pipeline import turn_settings as turns
from turnscope.pipeline.providers import simulated
from turnscope.pipeline.providers.local import settings as local
from turnscope.pipeline.providers.openai import settings as openai
from turnscope.pipeline.providers.pipecat import settings as pipecat
from turnscope.pipeline.providers.pipecat.known import KNOWN
from turnscope.pipeline.tool_settings import IMPORT_PATH

# These also take a service's import path as the provider.
_PIPECAT: dict[str, type[Strict]] = {
    "stt": pipecat.PipecatSttSettings,
    "llm": pipecat.PipecatLlmSettings,
    "tts": pipecat.PipecatTtsSettings,
}
# Each section's first is its default.
PROVIDERS: dict[str, dict[str, type[Strict]]] = {
    "vad": {"silero": turns.SileroSettings, "webrtc": turns.WebrtcSettings},
    "turn": {
        "scored": turns.ScoredTurnSettings,
        "silence": turns.SilenceTurnSettings,
        "smart": turns.SmartTurnSettings,
    },
    "stt": {
        "local": local.WhisperSettings,
        "sim": simulated.SimulatedSttSettings,
        "openai": openai.OpenAISttSettings,
        **dict.fromkeys(KNOWN["stt"], _PIPECAT["stt"]),
    },
    "llm": {
        "local": local.LocalLlmSettings,
        "sim": simulated.SimulatedLlmSettings,
        "openai": openai.OpenAILlmSettings,
        **dict.fromkeys(KNOWN["llm"], _PIPECAT["llm"]),
    },
    "tts": {
        "local": local.PiperSettings,
        "sim": simulated.SimulatedTtsSettings,
        "openai": openai.OpenAITtsSettings,
        **dict.fromkeys(KNOWN["tts"], _PIPECAT["tts"]),
    },
}
# What a fallback that reads it takes from its primary, unless it sets its own.
_INHERITED = ("language", "max_tokens", "reasoning_tokens", "max_sentences")


def keys_of(section: str, provider: Any) -> set[str]:
    """The keys that a provider reads."""
    kind = PROVIDERS[section].get(str(provider)) or _PIPECAT.get(section)
    return set(kind.model_fields) if kind else set()


def chosen_settings(section: str, values: dict[str, Any]) -> Strict:
    """A section's values, as the settings of the provider that they name."""
    if isinstance(fallback := values.get("fallback"), dict) and section in _PIPECAT:
        if fallback.get("fallback"):
            raise ValueError("a fallback cannot have one of its own. Remove fallback.fallback.")
        taken = keys_of(section, fallback.get("provider", "local")).intersection(_INHERITED)
        passed = {key: values[key] for key in taken if key in values and key not in fallback}
        kind, own = _own_values(section, f"{section}.fallback", passed | fallback)
        # In a table, so that an error names the place.
        values = values | TypeAdapter(dict[str, kind]).validate_python({"fallback": own})  # type: ignore[valid-type]
        read = keys_of(section, values.get("provider", "local"))
        values = {key: value for key, value in values.items() if key in read or key not in passed}
    kind, own = _own_values(section, section, values)
    return kind.model_validate(own)


def _own_values(section: str, name: str, values: dict[str, Any]) -> tuple[type[Strict], dict[str, Any]]:
    """The provider's class, and `values` without the keys that only other providers read.

    A saved file holds every key of its provider, and may then be given another. So one that is at its
    default goes without a word.
    """
    kinds = PROVIDERS[section]
    provider = str(values.get("provider", next(iter(kinds))))
    kind = _PIPECAT.get(section) if IMPORT_PATH.fullmatch(provider) else kinds.get(provider)
    if kind is None and "realtime" in provider:
        raise ValueError("a speech-to-speech model has a section of its own. Set realtime.provider=openai.")
    if kind is None:
        place = f"{name}.provider".partition(".")[2]
        raise key_error(f"{place} is not a known provider. {suggest(provider, kinds)}")
    own = dict(values)
    for key in values:
        defaults = [one.model_fields[key].default for one in kinds.values() if key in one.model_fields]
        # Files that earlier versions saved hold this rate for every provider.
        defaults += [24_000] if (section, key) == ("tts", "sample_rate") else []
        if defaults and key not in kind.model_fields and own.pop(key) not in defaults:
            notify(f"{name}.{key} has no effect, as {name}.provider is {provider}.")
    return kind, own
