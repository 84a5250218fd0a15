"""Transcription and speech at OpenAI or any compatible server."""

from collections.abc import AsyncGenerator

from turnscope.core.audio_format import Audio
from turnscope.core.dialogue import Request
from turnscope.net.exchange import Exchange
from turnscope.net.openai.realtime_speech import RealtimeSpeechClient
from turnscope.net.openai.speech import SpeechClient
from turnscope.net.openai.transcription import TranscriptionClient
from turnscope.pipeline.providers.interfaces import SttProvider, Transcript, TtsProvider
from turnscope.pipeline.providers.openai.official import OfficialClient
from turnscope.pipeline.service_settings import SttSettings, TtsSettings


class OpenAIStt(TranscriptionClient, SttProvider):
    def __init__(self, settings: SttSettings) -> None:
        super().__init__(settings, carrier=OfficialClient)
        self._language = settings.language

    async def transcribe(
        self, audio: Audio, request: Request, draft: str = "", final: bool = True
    ) -> Transcript:
        return Transcript(await self.upload(audio, request, Exchange(), self._language))


class OpenAITts(SpeechClient, TtsProvider):
    def __init__(self, settings: TtsSettings) -> None:
        super().__init__(settings, carrier=OfficialClient)
        self._settings = settings

    def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        return self.synthesize(text, request, Exchange(), self._settings.voice, self._settings.sample_rate)


class RealtimeTts(RealtimeSpeechClient, TtsProvider):
    def __init__(self, settings: TtsSettings) -> None:
        super().__init__(settings, settings.voice)

    def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        return self.synthesize(text, request, Exchange())
