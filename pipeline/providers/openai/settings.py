"""The settings of the services at OpenAI, or at any compatible server."""

from typing import Literal, Self

from pydantic import model_validator

from turnscope.core.errors import InputError
from turnscope.core.validation import key
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.openai.address import SpeechEndpoint, address_of, default_model
from turnscope.pipeline.providers.interfaces import LlmProvider, SttProvider, TtsProvider
from turnscope.pipeline.service_settings import (
    HostedLlmSettings,
    HostedSettings,
    HostedSttSettings,
    HostedTtsSettings,
    Setup,
)


class _OpenAISettings(ApiEndpoint, HostedSettings):
    @model_validator(mode="after")
    def _with_model(self) -> Self:
        return self.model_copy(update={"model": self.model or default_model(self.service, self)})

    def check(self) -> None:
        if not self.model:
            name = self.service
            raise InputError(f"{name}.provider is openai, which needs a model. Add --set {name}.model=NAME.")
        address_of(self)


class OpenAISttSettings(_OpenAISettings, HostedSttSettings):
    def build(self, setup: Setup) -> SttProvider:
        from turnscope.pipeline.providers.openai.services import OpenAIStt

        return OpenAIStt(self, self.language)


class OpenAILlmSettings(_OpenAISettings, HostedLlmSettings):
    protocol: Literal["auto", "chat", "responses"] = key(
        "auto", "chat or responses. auto is chat, unless base_url or tools with reasoning need responses."
    )

    def build(self, setup: Setup) -> LlmProvider:
        from turnscope.pipeline.providers.openai.services import OpenAILlm

        return OpenAILlm(self, self)


class OpenAITtsSettings(_OpenAISettings, SpeechEndpoint, HostedTtsSettings):
    protocol: Literal["auto", "http", "openai-realtime"] = key(
        "auto", "http or openai-realtime. auto is http, except for a gpt-realtime model."
    )

    def build(self, setup: Setup) -> TtsProvider:
        from turnscope.net.openai.realtime_speech import speaks_realtime
        from turnscope.pipeline.providers.openai.services import OpenAITts, RealtimeTts

        return RealtimeTts(self) if speaks_realtime(self) else OpenAITts(self)
