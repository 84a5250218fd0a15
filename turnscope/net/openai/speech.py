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
_OPENAI_RATE = 24_000
_NO_RATE = "sent bare PCM of no stated rate. Give it as tts.sample_rate, or --sample-rate for a probe"
# Speaches sends each piece of a stream as a WAV file of its own.
_LATER_HEADER = re.compile(rb"RIFF.{4}WAVEfmt .{20,200}?data.{4}", re.DOTALL)
# Speaches gives these voices at their own rates, unless the request names one.
_TAKES_A_RATE = re.compile(r"^speaches-ai/|/piper-")


class SpeechClient(OpenAIClient[SpeechEndpoint]):
    async def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        """A block for each read, at the call's rate. A rate that the reply states wins over ours."""
        body, rate = self._body(text)
        async with self.post("tts", "/audio/speech", body, request) as reply:
            try:
                rate, block = await self._first_samples(reply, rate)
            except ValueError as error:
                raise self.server.malformed(error) from None
            resampler = Resampler(rate, RATE)
            while block:
                if len(pcm := resampler.feed(_LATER_HEADER.sub(b"", block))):
                    yield to_audio(pcm)
                block = await reply.some()
            if len(pcm := resampler.flush()):
                yield to_audio(pcm)

    def _body(self, text: str) -> tuple[dict[str, Any], int | None]:
        """The request, and the rate of bare PCM from this server. WAV is asked for if that is unknown."""
        model, host = str(self.endpoint.model), f".{urlsplit(self.address.url).hostname}"
        takes_rate = _TAKES_A_RATE.search(model)
        usual = takes_rate or self.address.at_openai or self.address.at_azure
        rate = self.endpoint.sample_rate or (_OPENAI_RATE if usual else None)
        if isinstance(asked := self.endpoint.parameters.get("sample_rate"), int):
            rate = asked
        # Groq has no PCM. OpenRouter has no WAV, and states its PCM's rate.
        bare = (rate and not host.endswith(".groq.com")) or host.endswith(".openrouter.ai")
        body: dict[str, Any] = {"model": model, "voice": self.endpoint.voice or "alloy", "input": text}
        body["response_format"] = "pcm" if bare else "wav"
        return self.with_parameters(body | ({"sample_rate": rate} if takes_rate else {})), rate

    async def _first_samples(self, reply: Body, rate: int | None) -> tuple[int, bytes]:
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
                if (rate := int(stated[1]) if stated else rate) is None:
                    raise ServiceError(f"{self.server.name} {_NO_RATE}")
                return checked_rate(rate), head
            if (found := split_wav_header(head)) and found[1]:
                return found
        raise ServiceError(f"{self.server.name} sent no audio")
