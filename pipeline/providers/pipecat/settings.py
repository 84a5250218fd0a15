"""The settings of Pipecat's own services: a vendor in known.py, or any import path."""

from turnscope.pipeline.providers.interfaces import LlmProvider, SttProvider, TtsProvider
from turnscope.pipeline.service_settings import (
    HostedLlmSettings,
    HostedSettings,
    HostedSttSettings,
    HostedTtsSettings,
    Setup,
)


class PipecatSettings(HostedSettings):
    def check(self) -> None:
        from turnscope.pipeline.providers.pipecat.vendors import ServiceFactory

        ServiceFactory(self)


class PipecatSttSettings(PipecatSettings, HostedSttSettings):
    def build(self, setup: Setup) -> SttProvider:
        from turnscope.pipeline.providers.pipecat import stt, vendors

        return stt.PipecatStt(vendors.ServiceFactory(self))


class PipecatLlmSettings(PipecatSettings, HostedLlmSettings):
    def build(self, setup: Setup) -> LlmProvider:
        from turnscope.pipeline.providers.pipecat import llm, vendors

        return llm.PipecatLlm(vendors.ServiceFactory(self))


class PipecatTtsSettings(PipecatSettings, HostedTtsSettings):
    def build(self, setup: Setup) -> TtsProvider:
        from turnscope.pipeline.providers.pipecat import tts, vendors

        return tts.PipecatTts(vendors.ServiceFactory(self))
