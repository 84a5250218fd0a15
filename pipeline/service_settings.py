"""The settings that all providers of a service share. Each provider's own class adds to one of these."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializeAsAny

from turnscope.core.dialogue import REASONING_TOKENS, SYSTEM_PROMPT
from turnscope.core.errors import InputError
from turnscope.core.process import usable_cores
from turnscope.core.validation import Strict, key
from turnscope.net.endpoint import ApiEndpoint, Endpoint
from turnscope.pipeline.model_scheduler import ModelScheduler
from turnscope.pipeline.tool_settings import ToolSettings

Price = Annotated[float, Field(ge=0)]

_MAX_TOKENS = 10_000_000
# These models are small: more threads than this mostly wait for each other.
_MAX_THREADS = 4
_CACHED_PRICE = "For each million of those that a cache served. Default: the same price."


class ComputeSettings(Strict):
    device: Literal["auto", "cpu", "cuda"] = key("cpu", "cpu, cuda, or auto for any usable GPU.")
    threads: int = key(0, "For each model; 0 is the number of cores, up to 4.", ge=0, le=256)
    prioritize: bool = key(True, "Run one model step at a time, the most urgent first.")


@dataclass(frozen=True)
class Setup:
    """What a provider may need besides its own settings."""

    scheduler: ModelScheduler
    compute: ComputeSettings = field(default_factory=ComputeSettings)
    seed: int = 0
    tools: Mapping[str, ToolSettings] = field(default_factory=dict)

    @property
    def threads(self) -> int:
        return self.compute.threads or min(usable_cores(), _MAX_THREADS)

    @property
    def device(self) -> str:
        chosen = self.compute.device
        if chosen == "cpu":
            return chosen
        import ctranslate2

        if ctranslate2.get_cuda_device_count():
            return "cuda"
        if chosen == "cuda":
            raise InputError("compute.device is cuda, but no CUDA device was found. Set it to auto or cpu.")
        return "cpu"


class ServiceSettings(Strict):
    provider: str = key("local", "It may also be a Pipecat service's import path.")
    timeout_ms: float = key(
        10_000, "The deadline for the first output, and each later one.", gt=0, le=600_000
    )
    fallback: "SerializeAsAny[ServiceSettings] | None" = None

    def check(self) -> None:
        """Finds what it can before anything is downloaded or loaded."""

    @abstractmethod
    def build(self, setup: Setup) -> Any:
        """The provider. It imports what is slow to import, so that reading settings stays quick."""


class HostedSettings(Endpoint, ServiceSettings):
    service: ClassVar[str]


class SttSettings(ServiceSettings):
    language: str = key("en", "A language code, or auto.")
    price_per_minute: Price | None = key(None, "For each minute of audio sent.")


class HostedSttSettings(HostedSettings, SttSettings):
    service = "stt"


class LlmSettings(ServiceSettings):
    system_prompt: str = key(SYSTEM_PROMPT, "What the agent is told.")
    # Loading puts the text in system_prompt and leaves this empty, so a stored run does not need the file.
    system_prompt_file: str | None = key(
        None, "A text file to read system_prompt from, in place of that key."
    )
    max_tool_rounds: int = key(5, "How often one reply may call tools before it must answer.", ge=1, le=100)
    history_turns: int = key(12, "The exchanges kept in the context.", ge=0)
    read_ahead: bool = key(True, "Fill the prompt cache, or reopen the connection, while others talk.")
    price_per_million_input: Price | None = key(None, "For each million input tokens.")
    price_per_million_cached_input: Price | None = key(None, _CACHED_PRICE)
    price_per_million_output: Price | None = key(None, "For each million output tokens.")


class RealLlmSettings(LlmSettings):
    max_tokens: int = key(60, "The limit on a reply.", ge=1, le=_MAX_TOKENS)


class HostedLlmSettings(HostedSettings, RealLlmSettings):
    service = "llm"

    reasoning_tokens: int = key(
        REASONING_TOKENS, "What the model may spend on reasoning, besides max_tokens.", ge=0, le=_MAX_TOKENS
    )


class TtsSettings(ServiceSettings):
    first_clause_words: int = key(3, "Speak this many words at once; 0 waits for whole sentences.", ge=0)
    spell_out: bool = key(True, "Say English prices, times, dates and abbreviations as a person would.")
    whole_reply: bool = key(False, "Wait for the whole reply, as an unstreamed cascade does.")
    trim_silence: bool = key(True, "Drop the silence that starts a reply.")
    price_per_million_characters: Price | None = key(None, "For each million characters sent.")


class HostedTtsSettings(HostedSettings, TtsSettings):
    service = "tts"

    voice: str | None = key(None, "The voice's name or ID.")


class RealtimeSettings(ApiEndpoint):
    provider: Literal["off", "openai"] = key(
        "off", "openai puts a Realtime model in place of stt, llm and tts."
    )
    timeout_ms: float = key(
        10_000, "The deadline for the first audio, and each later piece.", gt=0, le=600_000
    )
    voice: str | None = key(None, "The voice's name.")
    transcription_model: str = key(
        "gpt-transcribe", "Transcribes the caller for the records; empty for none."
    )
    price_per_million_input: Price | None = key(None, "For each million input tokens of text.")
    price_per_million_cached_input: Price | None = key(None, _CACHED_PRICE)
    price_per_million_output: Price | None = key(None, "For each million output tokens of text.")
    price_per_million_audio_input: Price | None = key(None, "For each million input tokens of audio.")
    price_per_million_cached_audio_input: Price | None = key(None, _CACHED_PRICE)
    price_per_million_audio_output: Price | None = key(None, "For each million output tokens of audio.")
