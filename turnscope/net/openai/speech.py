"""Speech from /audio/speech, the route that compatible servers offer.

Pipecat 1.15's service for it holds back the first 0.5 s, refuses voices that it does not know, assumes the
sample rate, and cannot send a request's ID.
"""

import re
from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import urlsplit

from turnscope.core.audio_format import RATE, Audio, to_audio
from turnscope.core.dialogue import Request
from turnscope.core.failure import ServiceError
from turnscope.core.resampling import Resampler, checked_rate, split_wav_header
from turnscope.net.exchange import Body
from turnscope.net.openai.address import SpeechEndpoint
from turnscope.net.openai.client import OpenAIClient

_NOT_PCM = re.compile(r"json|text/|mpeg|mp3|ogg|opus|flac|aac|webm|pcm[ua]|basic|law|channels=\W?[02-9]")
# How other formats and error pages begin. Each would be a loud click as the first samples of speech.
_NOT_SAMPLES = re.compile(
    rb'ID3[\2-\4]|OggS|fLaC|FORM|\x1aE\xdf\xa3|....ftyp|\{\s*"\w\w|(?i:<!doc|<html|<\?xml)'
    # With no tag, a first frame of MP3, which borrows no bits from an earlier one, or of AAC.
    rb"|\xff[\xe3\xf3\xfb]..\0|\xff[\xf1\xf9]....\xfc",
    re.DOTALL,
)
_STATED_RATE = re.compile(r"rate=\"?(\d{1,9})")
_SIGNATURE_BYTES = 8
# Speaches gives these voices at their own rates, unless the request names one.
_TAKES_A_RATE = re.compile(r"^speaches-ai/|/piper-")


class SpeechClient(OpenAIClient[SpeechEndpoint]):
    async def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        """A block for each read, at the call's rate. A rate that the reply states wins over ours."""
        rate = self.endpoint.sample_rate
        body = self._body(text, self.endpoint.voice, rate)
        if isinstance(asked := body.get("sample_rate"), int):
            rate = asked
        async with self.post("tts", "/audio/speech", body, request) as reply:
            try:
                rate, block = await self._first_samples(reply, rate)
            except ValueError as error:
                raise self.server.malformed(error) from None
            resampler = Resampler(rate, RATE)
            while block:
                if len(pcm := resampler.feed(block)):
                    yield to_audio(pcm)
                block = await reply.some()
            if len(pcm := resampler.flush()):
                yield to_audio(pcm)

    def _body(self, text: str, voice: str | None, rate: int) -> dict[str, Any]:
        model = str(self.endpoint.model)
        at_groq = f".{urlsplit(self.address.url).hostname}".endswith(".groq.com")
        body: dict[str, Any] = {"model": model, "voice": voice or "alloy", "input": text}
        body["response_format"] = "wav" if at_groq else "pcm"
        return self.with_parameters(body | ({"sample_rate": rate} if _TAKES_A_RATE.search(model) else {}))

    async def _first_samples(self, reply: Body, rate: int) -> tuple[int, bytes]:
        """The audio's rate and first bytes. Raises ValueError for a bad header."""
        if _NOT_PCM.search(reply.content_type):
            if "json" in reply.content_type:
                self.server.parsed(await reply.whole())
            raise self.server.malformed(f"it sent {reply.content_type}, not mono PCM or WAV")
        head = b""
        while block := await reply.some():
            if len(head := head + block) < _SIGNATURE_BYTES:
                continue
            if _NOT_SAMPLES.match(head):
                if head.startswith(b"{"):
                    self.server.parsed(await reply.whole(head))
                raise self.server.malformed(f"its audio begins with {head[:4]!r}, so is not PCM or WAV")
            if not head.startswith(b"RIFF"):
                stated = _STATED_RATE.search(reply.content_type)
                return checked_rate(int(stated[1]) if stated else rate), head
            if (found := split_wav_header(head)) and found[1]:
                return found
        raise ServiceError(f"{self.server.name} sent no audio")
