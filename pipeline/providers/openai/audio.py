"""Transcription and speech at OpenAI or any compatible server."""

from collections.abc import AsyncGenerator

from turnscope.core.audio_format import Audio
from turnscope.core.dialogue import Request
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.exchange import Exchange
from turnscope.net.openai.realtime_speech import RealtimeSpeechClient
from turnscope.net.openai.speech import SpeechClient
from turnscope.net.openai.transcription import TranscriptionClient
from turnscope.pipeline.providers.interfaces import SttProvider, Transcript, TtsProvider
from turnscope.pipeline.providers.openai.official import OfficialClient


class OpenAIStt(TranscriptionClient, SttProvider):
    def __init__(self, endpoint: ApiEndpoint, language: str) -> None:
        super().__init__(endpoint, carrier=OfficialClient)
        self._language = language

    async def transcribe(
        self, audio: Audio, request: Request, draft: str = "", final: bool = True
    ) -> Transcript:
        return Transcript(await self.upload(audio, request, Exchange(), self._language))


class OpenAITts(SpeechClient, TtsProvider):
    def __init__(self, endpoint: ApiEndpoint, voice: str | None, rate: int) -> None:
        super().__init__(endpoint, carrier=OfficialClient)
        self._voice, self._rate = voice, rate

    def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        return self.synthesize(text, request, Exchange(), self._voice, self._rate)


class RealtimeTts(RealtimeSpeechClient, TtsProvider):
    def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        return self.synthesize(text, request, Exchange())
