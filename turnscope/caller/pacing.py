"""Sending a caller's audio at the pace at which it is spoken."""

import asyncio
from collections.abc import Awaitable, Callable

from turnscope.core.audio_format import FRAME_MS
from turnscope.core.clock import CallClock

# Awaited once a call is set up, and before its clock starts.
Gate = Callable[[], Awaitable[None]]


class FramePacer:
    """Deadlines count from the start, so lateness never adds up."""

    def __init__(self, clock: CallClock, position_ms: float = 0) -> None:
        self._clock = clock
        self._due_ms = position_ms

    async def next_frame(self) -> float:
        """Waits until a microphone would have filled the next frame, and gives that time."""
        self._due_ms += FRAME_MS
        await asyncio.sleep(max(self._due_ms - self._clock.now_ms(), 0) / 1000)
        return self._due_ms
