"""Our settings under the names, and in the types, that each Pipecat service reads."""

import dataclasses
import inspect
import sys
import typing
from typing import Any

from pipecat.services.openai.base_llm import BaseOpenAILLMService
from pipecat.transcriptions.language import Language
from pydantic import BaseModel

from turnscope.core.errors import InputError
from turnscope.core.validation import validate
from turnscope.net.flux import FLUX_MULTILINGUAL, flux_model
from turnscope.net.openai.models import refuses_max_tokens
from turnscope.pipeline.service_settings import HostedLlmSettings, HostedSettings, HostedSttSettings

_LIMITS = ("max_tokens", "max_completion_tokens")
# Their servers' current models refuse `max_tokens`.
_NEW_LIMIT_MODULES = ("pipecat.services.openai.", "pipecat.services.azure.")


def service_options(settings: HostedSettings, kind: type) -> dict[str, Any]:
    """What a service of class `kind` is given, with the user's parameters over ours."""
    ours: dict[str, Any] = {"model": settings.model, "voice": getattr(settings, "voice", None)}
    if isinstance(settings, HostedSttSettings):
        ours |= _language(settings)
    if isinstance(settings, HostedLlmSettings) and settings.parameters.keys().isdisjoint(_LIMITS):
        new = kind.__module__.startswith(_NEW_LIMIT_MODULES) or (
            issubclass(kind, BaseOpenAILLMService) and refuses_max_tokens(str(settings.model))
        )
        ours["max_completion_tokens" if new else "max_tokens"] = (
            settings.max_tokens + settings.reasoning_tokens
        )
    models = _model_fields(getattr(kind, "Settings", None))
    own = {
        field: validate(models[field], value, f"Bad setting in {settings.service}.parameters.{field}")
        if field in models and isinstance(value, dict)
        else value
        for field, value in settings.parameters.items()
    }
    return {field: value for field, value in ours.items() if value is not None} | own


def _language(settings: HostedSttSettings) -> dict[str, Any]:
    """Flux and AssemblyAI never read `language`, and Deepgram takes its absence for English."""
    code, own = settings.language, any(name.startswith("language") for name in settings.parameters)
    if settings.provider == "deepgram":
        return {"language": "multi" if code == "auto" else code}
    if settings.provider == "deepgram-flux":
        model = flux_model(settings.model, code)
        hinted = model == FLUX_MULTILINGUAL and code != "auto" and not own
        return {"model": model} | ({"language_hints": [_known_language(code)]} if hinted else {})
    if settings.provider == "assemblyai" and not own and code != "en":
        return {"language_detection": True} if code == "auto" else {"language_code": code.split("-")[0]}
    return {} if code == "auto" else {"language": code}


def _known_language(code: str) -> Language:
    try:
        return Language(code)
    except ValueError:
        raise InputError(f"stt.language is {code}. Give a code such as es or pt-BR, or auto.") from None


def _model_fields(settings: Any) -> dict[str, type[BaseModel]]:
    """The fields of a Settings class that must hold a model, as Pipecat dumps them on each request."""
    found = {}
    for field in dataclasses.fields(settings) if settings else ():
        owner = next(one for one in settings.__mro__ if field.name in inspect.get_annotations(one))
        holder = type("Holder", (), {"__annotations__": {field.name: field.type}})
        try:
            hint = typing.get_type_hints(holder, vars(sys.modules[owner.__module__]))[field.name]
        except (NameError, TypeError):
            continue
        for option in (hint, *typing.get_args(hint)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                found[field.name] = option
    return found
