"""A Pipecat TTS service as a voice."""

from collections.abc import AsyncGenerator

from pipecat.frames import frames

from turnscope.core.audio_format import RATE, Audio, to_audio
from turnscope.core.dialogue import Request
from turnscope.core.failure import ServiceError
from turnscope.core.resampling import Resampler
from turnscope.pipeline.providers.interfaces import TtsProvider
from turnscope.pipeline.providers.pipecat.service_runner import PipecatServiceAdapter


class PipecatTts(PipecatServiceAdapter, TtsProvider):
    async def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        resampler = None
        async with self._request(frames.TTSSpeakFrame(text, append_to_context=False)) as connection:
            while not isinstance(frame := await self._next_frame(), frames.TTSStoppedFrame):
                if isinstance(frame, frames.TTSAudioRawFrame):
                    resampler = resampler or Resampler(frame.sample_rate, RATE)
                    yield to_audio(resampler.feed(frame.audio))
            # Some services wait to hear that their audio has been played.
            await connection.send(frames.BotStoppedSpeakingFrame())
        if connection.error or resampler is None:
            raise connection.error or ServiceError("it sent no audio")
        if len(tail := resampler.flush()):
            yield to_audio(tail)
