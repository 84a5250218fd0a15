"""Evidence that a turn has ended. Each signal gives a probability, or None if it cannot tell."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from turnscope.core.audio_format import Audio
from turnscope.core.dialogue import Message, Request
from turnscope.pipeline.providers.interfaces import LlmProvider, Transcript


@dataclass(frozen=True)
class TurnSoFar:
    request: Request
    transcript: Transcript
    # The conversation, with the transcript as its last message.
    messages: list[Message]
    # The speech and the silence after it. It waits until the VAD has confirmed that silence.
    audio: Callable[[], Awaitable[Audio]]


class EndSignal(Protocol):
    # What its probability is called in the weights, the record and the trace.
    name: str

    async def probability(self, turn: TurnSoFar) -> float | None: ...


class PunctuationSignal:
    name = "stt"

    async def probability(self, turn: TurnSoFar) -> float | None:
        return turn.transcript.ending


class EndOfMessageSignal:
    name = "llm"

    def __init__(self, llm: LlmProvider) -> None:
        self._llm = llm

    async def probability(self, turn: TurnSoFar) -> float | None:
        return await self._llm.ending(turn.messages, turn.request)
