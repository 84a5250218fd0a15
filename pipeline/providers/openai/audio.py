"""OpenAI-compatible transcription and speech.

Pipecat 1.15's services for these hold back the first 0.5 s of speech, refuse voices that they do not know,
assume the sample rate, retry unseen, and cannot send a request's ID.
"""

import io
import wave
from collections.abc import AsyncGenerator, Callable

import aiohttp

from turnscope.core.audio_format import RATE, Audio, to_audio, to_pcm
from turnscope.core.resampling import Resampler, split_wav_header
from turnscope.pipeline.providers.http import Exchange, read_some, read_whole
from turnscope.pipeline.providers.interfaces import (
    Request,
    ServiceError,
    SttProvider,
    Transcript,
    TtsProvider,
)
from turnscope.pipeline.providers.openai.client import OpenAIClient
from turnscope.pipeline.providers.server_sent_events import MAX_MESSAGE_BYTES, TOO_LARGE, EventParser
from turnscope.pipeline.service_settings import SttSettings, TtsSettings

_NOT_PCM = ("json", "text/", "mpeg", "ogg", "flac", "aac")


class TranscriptionClient(OpenAIClient):
    async def upload(
        self,
        audio: Audio,
        request: Request,
        exchange: Exchange,
        language: str,
        on_partial: Callable[[], None] = lambda: None,
    ) -> str:
        fields = {"model": self.endpoint.model, "response_format": "json"}
        if language != "auto":
            # gpt-transcribe takes a list, and refuses the older field.
            fields["languages[]" if str(self.endpoint.model).startswith("gpt-transcribe") else "language"] = (
                language
            )
        form = aiohttp.FormData()
        for name, value in (fields | self.endpoint.parameters).items():
            for one in value if isinstance(value, list) else [value]:
                form.add_field(name, str(one).lower() if isinstance(one, bool) else str(one))
        form.add_field("file", _as_wav(audio), filename="speech.wav", content_type="audio/wav")
        headers = self.headers("stt", request)
        async with self.server.post("/audio/transcriptions", headers, exchange, data=form) as response:
            if response.content_type == "text/event-stream":
                text = await self._streamed(response, exchange, on_partial)
            elif self.endpoint.parameters.get("response_format") == "text":
                text = (await read_whole(response, exchange)).decode()
            else:
                text = self.server.parsed(await read_whole(response, exchange))["text"]
            self.note_open()
            return text.strip()

    async def _streamed(
        self, response: aiohttp.ClientResponse, exchange: Exchange, on_partial: Callable[[], None]
    ) -> str:
        parser, text, block = EventParser(), None, b"start"
        while block:
            block = await read_some(response, exchange)
            for event in parser.feed(block) if block else parser.finish():
                message = {} if event.data.strip() == "[DONE]" else self.server.parsed(event.data)
                if message.get("type") == "transcript.text.delta" and message["delta"].strip():
                    on_partial()
                elif message.get("type") == "transcript.text.done":
                    text = str(message["text"])
        if text is None:
            raise ServiceError(
                f"the stream from {self.server.name} was cut short: it has no final transcript"
            )
        return text


class SpeechClient(OpenAIClient):
    async def synthesize(
        self, text: str, request: Request, exchange: Exchange, voice: str | None, rate: int
    ) -> AsyncGenerator[Audio]:
        """A block for each read, at the call's rate. A WAV header's rate wins over `rate`."""
        body = {
            "model": self.endpoint.model,
            "voice": voice or "alloy",
            "input": text,
            "response_format": "pcm",
        }
        headers = self.headers("tts", request)
        async with self.server.post(
            "/audio/speech", headers, exchange, json=body | self.endpoint.parameters
        ) as response:
            if any(kind in response.content_type for kind in _NOT_PCM):
                if "json" in response.content_type:
                    self.server.parsed(await read_whole(response, exchange))
                raise ServiceError(f"{self.server.name} sent {response.content_type}, not PCM or WAV")
            head, resampler = b"", None
            while block := await read_some(response, exchange):
                if resampler is None:
                    head += block
                    if len(head) > MAX_MESSAGE_BYTES:
                        raise ServiceError(TOO_LARGE)
                    found = split_wav_header(head) if b"RIFF".startswith(head[:4]) else (rate, head)
                    if found is None:
                        continue
                    resampler, block = Resampler(found[0], RATE), found[1]
                if len(pcm := resampler.feed(block)):
                    yield to_audio(pcm)
            if resampler is None:
                raise ServiceError(f"{self.server.name} sent no audio")
            if len(pcm := resampler.flush()):
                yield to_audio(pcm)
        self.note_open()


class OpenAIStt(TranscriptionClient, SttProvider):
    def __init__(self, settings: SttSettings) -> None:
        super().__init__(settings)
        self._language = settings.language

    async def transcribe(
        self, audio: Audio, request: Request, draft: str = "", final: bool = True
    ) -> Transcript:
        return Transcript(await self.upload(audio, request, Exchange(), self._language))


class OpenAITts(SpeechClient, TtsProvider):
    def __init__(self, settings: TtsSettings) -> None:
        super().__init__(settings)
        self._settings = settings

    def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        return self.synthesize(text, request, Exchange(), self._settings.voice, self._settings.sample_rate)


def _as_wav(audio: Audio) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, RATE, len(audio), "NONE", ""))
        wav.writeframes(to_pcm(audio).tobytes())
    return file.getvalue()
