"""What a provider of each service has to do. Providers know nothing of frames, marks or clocks."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

from turnscope.core.audio_format import Audio
from turnscope.core.dialogue import Message, ReplyItem, Request, ToolCall, ToolSpec


@dataclass(frozen=True)
class Transcript:
    text: str
    # The service was unsure, as it is when it finds words in a hum.
    doubtful: bool = False
    # How long it was kept after it came, to see whether more would follow.
    held_ms: float = 0.0
    # The service's probabilities, if it has them, that the last word ends a sentence,
    # and that the first is one such as "yeah" or "mm-hm".
    ending: float | None = None
    assent: float | None = None


class Service:
    async def warm_up(self) -> None:
        """Pay every first-use cost, before the clock starts."""

    async def close(self) -> None:
        """Release connections."""

    async def get_ready(self) -> None:
        """Prepares for a request that is coming soon."""

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[Self]:
        """The service for one call. Calls share it, unless it keeps state for a conversation."""
        yield self


class SttProvider(Service, ABC):
    gives_partials = False
    # The least audio between those, or 0 for none.
    partial_ms = 0.0
    # It is given the whole call through `on_audio`, and `transcribe` only asks it to finish.
    streams = False

    async def on_audio(self, pcm: bytes) -> None:
        """Takes the call's audio, if this provider streams."""

    async def speech_began(self, on_partial: Callable[[str], None], new_utterance: bool) -> None:
        """Tells a provider that streams of speech, which adds to the last unless `new_utterance`."""

    @abstractmethod
    async def transcribe(
        self, audio: Audio, request: Request, draft: str = "", final: bool = True
    ) -> Transcript:
        """The words in `audio`.

        `draft` is an earlier transcript of the same speech. It may save time, but sways nothing.

        A request that is not `final` may raise PreemptedError.
        """


class LlmProvider(Service, ABC):
    @abstractmethod
    def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[ReplyItem]: ...

    async def read_ahead(self, messages: Sequence[Message]) -> None:
        """Get ready for a request that will begin like `messages`, whose last may be unfinished."""
        await self.get_ready()

    async def ending(self, messages: Sequence[Message], request: Request) -> float | None:
        """The probability that the last message ends at its last word, if the model shows it."""
        return None


class TtsProvider(Service, ABC):
    @abstractmethod
    def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        """Blocks of mono audio at the call's rate."""


class Tool(ABC):
    spec: ToolSpec

    def check(self, arguments: Mapping[str, Any]) -> None:  # noqa: B027
        """Raises ServiceError if the tool cannot take these."""

    @abstractmethod
    async def run(self, call: ToolCall) -> str:
        """The answer, as the model is to be given it."""
