"""Speech to send to a service, at the pace at which it was spoken."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import numpy as np

from turnscope.core.audio_format import FRAME, RATE, SAMPLES_PER_MS, Audio, Pcm, to_pcm

_TAIL_MS = 200
# -60 dBFS lies under it all, as under the scripted caller: VADs misjudge digital silence.
_NOISE = 0.001


@dataclass(frozen=True)
class SpeechCase:
    name: str
    text: str | None
    read: Callable[[], Audio]
    # Where the speech lies in that audio, in samples.
    onset: int
    end: int

    @property
    def seconds(self) -> float:
        return self.end / RATE

    def whole(self) -> Audio:
        """The audio as a pipeline would upload it, once its VAD had stopped."""
        return self.read()[: self.end + _TAIL_MS * SAMPLES_PER_MS]


class Speaking:
    """A caller says one thing, then stays on the line. Times are time.perf_counter() values."""

    def __init__(self, utterance: SpeechCase) -> None:
        self._audio, self._random = utterance.read(), np.random.default_rng(0)
        self._start = time.perf_counter()
        self.onset, self.end = self._start + utterance.onset / RATE, self._start + utterance.seconds
        self.over = asyncio.Event()

    def ms_since_end(self, at: float) -> float:
        return round((at - self.end) * 1000, 2)

    async def send_all(self, send: Callable[[Pcm], Awaitable[None]]) -> None:
        """Each frame goes when a microphone would have filled it."""
        for position in itertools.count(0, FRAME):
            audio, said = (
                self._random.standard_normal(FRAME, np.float32) * _NOISE,
                self._audio[position:][:FRAME],
            )
            audio[: len(said)] += said
            due = self._start + (position + FRAME) / RATE
            await asyncio.sleep(due - time.perf_counter())
            await send(to_pcm(audio))
            if due >= self.end:
                self.over.set()


@asynccontextmanager
async def background_tasks(*jobs: Awaitable[None]) -> AsyncIterator[None]:
    """Runs senders beside the block. One fails only when its socket has closed, and the receiver says why."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                with suppress(ConnectionError):
                    raise outcome
