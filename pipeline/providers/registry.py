"""The registry of providers: how each is checked, and how it is built. Each imports only what it needs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnscope.core.errors import InputError
from turnscope.core.notices import notify
from turnscope.core.process import usable_cores
from turnscope.net.openai.address import address_of
from turnscope.pipeline.model_scheduler import ModelScheduler
from turnscope.pipeline.providers import simulated
from turnscope.pipeline.providers.interfaces import LlmProvider, SttProvider, TtsProvider
from turnscope.pipeline.providers.local.models import piper_voices, store
from turnscope.pipeline.providers.tools import load_tools
from turnscope.pipeline.service_settings import LlmSettings, SttSettings
from turnscope.pipeline.settings import AgentSettings

# These models are small: more threads than this mostly wait for each other.
_MAX_THREADS = 4


@dataclass(frozen=True)
class Setup:
    # For a fallback, its own settings stand in its service's place.
    settings: AgentSettings
    seed: int
    scheduler: ModelScheduler

    @property
    def threads(self) -> int:
        return self.settings.compute.threads or min(usable_cores(), _MAX_THREADS)

    @property
    def device(self) -> str:
        chosen = self.settings.compute.device
        if chosen == "cpu":
            return chosen
        import ctranslate2

        if ctranslate2.get_cuda_device_count():
            return "cuda"
        if chosen == "cuda":
            raise InputError("compute.device is cuda, but no CUDA device was found. Set it to auto or cpu.")
        return "cpu"

    def wants_ctranslate2(self, service: SttSettings | LlmSettings) -> bool:
        if service.runtime == "auto":
            return self.device == "cuda" or store.is_ctranslate2(str(service.model))
        return service.runtime == "ctranslate2"


@dataclass(frozen=True)
class ProviderEntry:
    build: Callable[[Setup], Any]
    # Finds what it can before anything is downloaded or loaded.
    check: Callable[[AgentSettings], None] = lambda _: None


def _check_whisper(settings: AgentSettings) -> None:
    from turnscope.pipeline.providers.local.whisper import check_language

    store.check_name(str(settings.stt.model), "stt.model")
    check_language(settings.stt.language)


def _whisper(setup: Setup) -> SttProvider:
    from turnscope.pipeline.providers.local.models import ct2, whisper_onnx
    from turnscope.pipeline.providers.local.whisper import WhisperRuntime, WhisperStt
    from turnscope.pipeline.providers.local.whisper_ct2 import FasterWhisper
    from turnscope.pipeline.providers.local.whisper_encoder import Encoder
    from turnscope.pipeline.providers.local.whisper_onnx import OnnxWhisper

    stt = setup.settings.stt
    runtime: WhisperRuntime
    if setup.wants_ctranslate2(stt):
        runtime = FasterWhisper(ct2.whisper_folder(str(stt.model)), stt.language, setup.threads, setup.device)
    else:
        folder = whisper_onnx.whisper_folder(
            str(stt.model), lambda new: Encoder(new, setup.threads).save_tail(new)
        )
        runtime = OnnxWhisper(folder, stt.language, setup.threads)
    return WhisperStt(runtime, stt, setup.scheduler)


def _local_llm(setup: Setup) -> LlmProvider:
    from turnscope.pipeline.providers.local import llm as local
    from turnscope.pipeline.providers.local.chat_format import ChatFormat
    from turnscope.pipeline.providers.local.models import ct2, llama_onnx

    llm = setup.settings.llm
    runtime: local.LlmRuntime
    if setup.wants_ctranslate2(llm):
        chat = ChatFormat(folder := ct2.llama_folder(str(llm.model)))
        runtime = local.CTranslate2Runtime(folder, chat, setup.threads, setup.device)
    else:
        chat = ChatFormat(folder := llama_onnx.llama_folder(str(llm.model)))
        runtime = local.OnnxRuntime(folder, chat, setup.threads, reuse=llm.read_ahead)
    tools = [tool.spec for tool in load_tools(setup.settings).values()]
    return local.LocalLlm(runtime, chat, llm, setup.scheduler, tools)


def _check_local_llm(settings: AgentSettings) -> None:
    store.check_name(model := str(settings.llm.model), "llm.model")
    if settings.tools and re.search("SmolLM2-(135|360)M", model):
        notify(
            f"{model} is too small to call tools. Use HuggingFaceTB/SmolLM2-1.7B-Instruct as llm.model, "
            "a hosted LLM, or llm.provider=sim."
        )


def _openai(service: str) -> ProviderEntry:
    def check(settings: AgentSettings) -> None:
        if not settings.services[service].model:
            raise InputError(
                f"{service}.provider is openai, which needs a model. Add --set {service}.model=NAME."
            )
        address_of(settings.services[service])

    def build(setup: Setup) -> Any:
        from turnscope.net.openai.realtime_speech import speaks_realtime
        from turnscope.pipeline.providers.openai import audio, llm

        own = setup.settings.services[service]
        if service == "tts" and speaks_realtime(own):
            return audio.RealtimeTts(setup.settings.tts)
        return {"stt": audio.OpenAIStt, "llm": llm.OpenAILlm, "tts": audio.OpenAITts}[service](own)

    return ProviderEntry(build, check)


def _pipecat(service: str) -> ProviderEntry:
    def check(settings: AgentSettings) -> None:
        from turnscope.pipeline.providers.pipecat.vendors import ServiceFactory

        ServiceFactory(service, settings.services[service])

    def build(setup: Setup) -> Any:
        from turnscope.pipeline.providers.pipecat import llm, stt, tts, vendors

        kinds = {"stt": stt.PipecatStt, "llm": llm.PipecatLlm, "tts": tts.PipecatTts}
        return kinds[service](vendors.ServiceFactory(service, setup.settings.services[service]))

    return ProviderEntry(build, check)


def _piper(setup: Setup) -> TtsProvider:
    from turnscope.pipeline.providers.local.piper import PiperSynthesizer, PiperTts

    tts = setup.settings.tts
    folder = piper_voices.voice_folder(str(tts.model))
    synthesizer = PiperSynthesizer(folder, setup.threads, setup.settings.compute.device != "cpu", setup.seed)
    return PiperTts(synthesizer, tts.stream, setup.scheduler)


PROVIDERS = {
    ("stt", "local"): ProviderEntry(_whisper, _check_whisper),
    ("stt", "sim"): ProviderEntry(lambda setup: simulated.SimulatedStt(setup.settings.stt, setup.seed)),
    ("llm", "local"): ProviderEntry(_local_llm, _check_local_llm),
    ("llm", "sim"): ProviderEntry(
        lambda setup: simulated.SimulatedLlm(setup.settings.llm, setup.seed, setup.settings.tools)
    ),
    ("tts", "local"): ProviderEntry(
        _piper, lambda settings: piper_voices.check_name(str(settings.tts.model))
    ),
    ("tts", "sim"): ProviderEntry(lambda setup: simulated.SimulatedTts(setup.settings.tts, setup.seed)),
}


def provider_for(service: str, name: str) -> ProviderEntry:
    """The other vendors, and any import path, are Pipecat's own services: see pipecat/vendors.py."""
    return PROVIDERS.get((service, name)) or (_openai if name == "openai" else _pipecat)(service)
