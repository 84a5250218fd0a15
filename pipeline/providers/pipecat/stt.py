"""A Pipecat STT service as a transcriber. As a primary it hears the whole call, as it would in a bot."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from pipecat.frames import frames

from turnscope.core.audio_format import RATE, Audio, to_pcm
from turnscope.core.dialogue import Request
from turnscope.instrumentation.detection.silero import holds_speech
from turnscope.net.keys import KeyFilter
from turnscope.pipeline.providers.interfaces import SttProvider, Transcript
from turnscope.pipeline.providers.pipecat.service_runner import PipecatServiceAdapter, ServiceRunner
from turnscope.pipeline.providers.pipecat.vendors import ServiceFactory

# Most services say nothing at all about a sound with no words, so after this long it is taken to have none.
_WORDLESS_S = 1.0
_BLOCK_S = 0.1
_BLOCK = round(RATE * _BLOCK_S) * 2
# These close a stream that comes much faster than it was spoken.
_PACED = ("assemblyai",)
_POLL_S = 0.01


class PipecatStt(PipecatServiceAdapter, SttProvider):
    streams = True

    def __init__(self, factory: ServiceFactory) -> None:
        super().__init__(factory)
        self._on_partial: Callable[[str], None] = lambda _: None
        # The connection that has heard the utterance from its start.
        self._hearing: ServiceRunner | None = None
        # No connection did, so none is given the rest of it either: it will be sent whole.
        self._missing = False
        self._finals: list[str] = []
        self._interim = ""
        self._final_at = 0.0
        self._ended = False
        self._changed = asyncio.Event()

    async def on_audio(self, pcm: bytes) -> None:
        await self.get_ready()
        if self._connection and self._connection.live and not self._missing:
            await self._connection.send(frames.InputAudioRawFrame(pcm, RATE, 1))

    async def speech_began(self, on_partial: Callable[[str], None], new_utterance: bool) -> None:
        self._on_partial, self._ended = on_partial, False
        live = self._connection if self._connection and self._connection.live else None
        if new_utterance:
            self._hearing, self._finals, self._interim = live, [], ""
        self._missing = self._hearing is None
        if live and not self._missing:
            await live.send(frames.VADUserStartedSpeakingFrame())

    async def transcribe(
        self, audio: Audio, request: Request, draft: str = "", final: bool = True
    ) -> Transcript:
        self._heard_at = time.monotonic()
        # The call's own audio must not be mixed into the utterance while that is sent.
        try:
            connection = self._hearing or await self._send_whole(audio)
        finally:
            self._missing = False
        asked_at = time.perf_counter()
        try:
            await self._await_words(connection, audio, request, asked_at)
        except asyncio.CancelledError:
            self._drop_if_hung(connection)
            raise
        if connection.error:
            raise connection.error
        held_s = time.perf_counter() - max(self._final_at, asked_at) if self._finals else 0
        return Transcript(KeyFilter(self._factory.keys).feed(" ".join(self._finals)), held_ms=held_s * 1000)

    async def _await_words(
        self, connection: ServiceRunner, audio: Audio, request: Request, asked_at: float
    ) -> None:
        decides_itself = not connection.service.supports_ttfs
        self._ended = self._ended and decides_itself
        await connection.send(frames.VADUserStoppedSpeakingFrame(stop_secs=_POLL_S))
        # As long as Pipecat itself waits for more words after a transcript that is not marked as the last.
        settle_s = connection.service.service_metadata_frame().ttfs_p99_latency
        may_be_wordless: bool | None = request.over_reply or None
        while not (self._ended or connection.error):
            waited_s = time.perf_counter() - asked_at
            if not self._interim and self._finals and not decides_itself and waited_s > settle_s:
                break
            if not (self._interim or self._finals) and waited_s > _WORDLESS_S:
                if may_be_wordless is None:
                    may_be_wordless = not await asyncio.to_thread(holds_speech, audio)
                if may_be_wordless:
                    break
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    await self._changed.wait()

    async def _send_whole(self, audio: Audio) -> ServiceRunner:
        """Sends the whole utterance, to a fallback or a primary that was not connected for it."""
        connection = await self._ready()
        self._missing = True
        self._finals, self._interim, self._ended = [], "", False
        # A service that ends turns itself needs to hear the silence.
        pcm = to_pcm(audio).tobytes() + bytes(0 if connection.service.supports_ttfs else 2 * RATE * 2)
        blocks = [
            frames.InputAudioRawFrame(pcm[at : at + _BLOCK], RATE, 1) for at in range(0, len(pcm), _BLOCK)
        ]
        await connection.send(frames.VADUserStartedSpeakingFrame())
        start = time.monotonic()
        for number, block in enumerate(blocks):
            if self._factory.settings.provider in _PACED:
                await asyncio.sleep(start + number * _BLOCK_S - time.monotonic())
            await connection.send(block)
        return connection

    def _on_frame(self, frame: frames.Frame) -> None:
        if isinstance(frame, frames.TranscriptionFrame):
            self._finals += filter(None, [frame.text.strip()])
            self._interim, self._ended, self._final_at = "", frame.finalized, time.perf_counter()
        elif isinstance(frame, frames.InterimTranscriptionFrame):
            self._interim, self._ended = frame.text, False
            self._on_partial(KeyFilter(self._factory.keys).feed(" ".join([*self._finals, frame.text])))
        else:
            return
        self._changed.set()
