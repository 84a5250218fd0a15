"""Evidence that a turn has ended. Each signal gives a probability, or None if it cannot tell."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from turnscope.core.audio_format import Audio
from turnscope.core.dialogue import Message, Request
from turnscope.pipeline.providers.interfaces import Transcript


@dataclass(frozen=True)
class TurnSoFar:
    request: Request
    transcript: Transcript
    # The conversation, with the transcript as its last message.
    messages: list[Message]
    # The speech and the silence after it. It waits until the VAD has confirmed that silence.
    audio: Callable[[], Awaitable[Audio]]


EndSignal = Callable[[TurnSoFar], Awaitable[float | None]]


async def punctuation(turn: TurnSoFar) -> float | None:
    return turn.transcript.ending
