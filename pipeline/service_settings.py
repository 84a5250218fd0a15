"""The settings of STT, LLM, TTS and a speech-to-speech model."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from turnscope.core.dialogue import REASONING_TOKENS, SYSTEM_PROMPT
from turnscope.core.errors import suggest
from turnscope.core.validation import Milliseconds, Share, key
from turnscope.net.endpoint import ApiEndpoint

Price = Annotated[float, Field(ge=0)]
RuntimeName = Literal["auto", "onnx", "ctranslate2"]

IMPORT_PATH = re.compile(r"\w+(\.\w+)*[.:]\w+")
_MAX_TOKENS = 10_000_000
_SIM_DELAY = "For sim: the median wait for the first output."


def check_spread(median_ms: float, p95_ms: float | None) -> None:
    if p95_ms is not None and not 0 < median_ms <= p95_ms:
        raise ValueError("p95_ms must be at least latency_ms, the median, and both above 0.")


class ServiceSettings(ApiEndpoint):
    providers: ClassVar[tuple[str, ...]]
    # What a fallback takes from its primary unless it sets its own.
    inherited: ClassVar[tuple[str, ...]]

    provider: str
    timeout_ms: float = key(
        10_000, "The deadline for the first output, and each later one.", gt=0, le=600_000
    )
    latency_ms: Milliseconds
    p95_ms: Milliseconds | None = key(None, "For sim: makes the wait log-normal, with this 95th percentile.")
    failure_rate: Share = key(0, "For sim: the share of requests that fail.")
    failure_mode: Literal["refuse", "hang", "break"] = key(
        "refuse", "For sim: refuse, hang, or break midway."
    )

    @field_validator("provider")
    @classmethod
    def _check_provider(cls, name: str) -> str:
        if "realtime" in name and not IMPORT_PATH.fullmatch(name):
            raise ValueError(
                "a speech-to-speech model has a section of its own. Set realtime.provider=openai."
            )
        if name not in cls.providers and not IMPORT_PATH.fullmatch(name):
            raise ValueError(
                f"it is not a provider, nor a class's import path. {suggest(name, cls.providers)}"
            )
        return name

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_spread(self.latency_ms, self.p95_ms)
        if self.backup and self.backup.backup:
            raise ValueError("a fallback cannot have one of its own. Remove fallback.fallback.")
        return self

    @property
    def backup(self) -> Self | None:
        found: Self | None = getattr(self, "fallback", None)
        return found


class SttSettings(ServiceSettings):
    providers = ("local", "sim", "openai", "deepgram", "deepgram-flux", "assemblyai")
    inherited = ("language",)

    provider: str = key("local", f"{', '.join(providers)}, or a Pipecat service's import path.")
    latency_ms: Milliseconds = key(150, _SIM_DELAY)
    language: str = key("en", "A language code, or auto.")
    runtime: RuntimeName = key("auto", "For local: auto, onnx or ctranslate2.")
    short_window: bool = key(True, "For local: encode only the speech, not 30 s.")
    partial_ms: Milliseconds = key(400, "For local: the least audio between partial transcripts; 0 for none.")
    draft: bool = key(True, "For local: check the last partial in one pass, rather than decode it again.")
    price_per_minute: Price | None = key(None, "For each minute of audio sent.")
    fallback: "SttSettings | None" = None


class LlmSettings(ServiceSettings):
    providers = ("local", "sim", "openai", "anthropic")
    inherited = ("max_tokens", "reasoning_tokens", "max_sentences")

    provider: str = key("local", f"{', '.join(providers)}, or a Pipecat service's import path.")
    latency_ms: Milliseconds = key(300, _SIM_DELAY)
    system_prompt: str = key(SYSTEM_PROMPT, "What the agent is told.")
    # Loading puts the text in system_prompt and leaves this empty, so a stored run does not need the file.
    system_prompt_file: str | None = key(
        None, "A text file to read system_prompt from, in place of that key."
    )
    max_tokens: int = key(60, "The limit on a reply.", ge=1, le=_MAX_TOKENS)
    reasoning_tokens: int = key(
        REASONING_TOKENS,
        "What a hosted model may spend on reasoning, besides max_tokens. It is 0 if only max_tokens is set.",
        ge=0,
        le=_MAX_TOKENS,
    )
    protocol: Literal["auto", "chat", "responses"] = key(
        "auto", "For openai: chat or responses. auto is chat, unless base_url ends in /responses."
    )
    max_sentences: int = key(2, "For local: where a reply is stopped; 0 for no limit.", ge=0)
    max_tool_rounds: int = key(5, "How often one reply may call tools before it must answer.", ge=1, le=100)
    history_turns: int = key(12, "The exchanges kept in the context.", ge=0)
    runtime: RuntimeName = key("auto", "For local: auto, onnx or ctranslate2.")
    read_ahead: bool = key(True, "Fill the prompt cache, or reopen the connection, while others talk.")
    tokens_per_s: float = key(50, "For sim, whose tokens are words.", gt=0)
    reply: str = key("This is a simulated reply. It lasts a few seconds, like a real one.", "For sim.")
    replies: list[str] = key([], "For sim: a reply for each of the first turns, ahead of `reply`.")
    price_per_million_input: Price | None = key(None, "For each million input tokens.")
    price_per_million_output: Price | None = key(None, "For each million output tokens.")
    fallback: "LlmSettings | None" = None


class TtsSettings(ServiceSettings):
    providers = ("local", "sim", "openai", "elevenlabs", "cartesia")
    inherited = ()

    provider: str = key("local", f"{', '.join(providers)}, or a Pipecat service's import path.")
    latency_ms: Milliseconds = key(100, _SIM_DELAY)
    voice: str | None = key(None, "A hosted voice's name or ID. A local voice is named by model.")
    protocol: Literal["auto", "http", "openai-realtime"] = key(
        "auto", "For openai: http or openai-realtime. auto is http, except for a gpt-realtime model."
    )
    sample_rate: int = key(
        24_000, "For openai: the rate of PCM whose server does not state one.", ge=8000, le=384_000
    )
    first_clause_words: int = key(3, "Speak this many words at once; 0 waits for whole sentences.", ge=0)
    spell_out: bool = key(True, "Say English prices, times, dates and abbreviations as a person would.")
    whole_reply: bool = key(False, "Wait for the whole reply, as an unstreamed cascade does.")
    stream: bool = key(True, "For local: decode Piper in blocks.")
    trim_silence: bool = key(True, "Drop the silence that starts a reply.")
    leading_silence_ms: Milliseconds = key(0, "For sim: the silence that starts a reply.")
    price_per_million_characters: Price | None = key(None, "For each million characters sent.")
    fallback: "TtsSettings | None" = None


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
    price_per_million_output: Price | None = key(None, "For each million output tokens of text.")
    price_per_million_audio_input: Price | None = key(None, "For each million input tokens of audio.")
    price_per_million_audio_output: Price | None = key(None, "For each million output tokens of audio.")
