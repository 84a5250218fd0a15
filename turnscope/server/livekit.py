"""LiveKit Inference: sockets at /v1/stt and /v1/tts. Its LLM is Chat Completions.

LiveKit publishes no reference for them. This follows its client, in livekit-agents 1.8.
"""

from contextlib import aclosing
from typing import Any

from aiohttp import web
from pydantic import BaseModel

from turnscope.core.errors import InputError
from turnscope.server.endpointing import Segment
from turnscope.server.listening import ListeningSession, heard_words
from turnscope.server.protocol import Json, explain, shaped
from turnscope.server.session import Session
from turnscope.server.utterance import Utterance
from turnscope.server.wire_audio import SampleRate, WireAudio, from_base64, to_base64

# An agent never asks for a turn's transcript. After this much silence its default VAD stops too, give or take
# its 50 ms blocks of audio, so it waits about as long for the words as the STT takes.
_SILENCE_MS = 275


class _Settings(BaseModel):
    encoding: str = "pcm_s16le"
    sample_rate: SampleRate
    language: str | None = None


class _SttSession(BaseModel):
    settings: _Settings


class _Text(BaseModel):
    transcript: str


async def refuse_model(request: web.Request) -> web.StreamResponse:
    """Turn detection and adaptive interruption. At a 429, and no other, the agent falls back at once."""
    raise web.HTTPTooManyRequests(text="This model is not served. The agent falls back to its local one.")


class _GatewaySession(Session):
    _created = False

    async def send(self, kind: str, /, **fields: Any) -> None:
        await super().send(kind, session_id=self.services.request_id, **fields)

    async def on_message(self, message: Json) -> None:
        if (kind := message.get("type")) == "session.create":
            self.create(message)
            self._created = True
            await self.send("session.created")
        elif not self._created:
            raise InputError("Send session.create first.")
        elif kind == "session.close":
            await self.send("session.closed")
            await self.socket.close()
        elif kind != "session.update" and not await self.take(kind, message):
            raise InputError(f"{kind!r:.40} is not a known type of message.")

    def create(self, message: Json) -> None:
        raise NotImplementedError

    async def take(self, kind: object, message: Json) -> bool:
        """Whether it knew the message."""
        raise NotImplementedError

    async def report(self, error: Exception) -> None:
        status, message = explain(error)
        await self.send("error", code=status, message=message)


class GatewayStt(_GatewaySession, ListeningSession):
    def create(self, message: Json) -> None:
        asked = shaped(_SttSession, message).settings
        self.services.check_language(asked.language)
        own = self.services.settings.spoken_language
        self._language = own if asked.language in (None, "multi", "auto") else asked.language
        self.listen(WireAudio(asked.encoding, asked.sample_rate), _SILENCE_MS)

    async def take(self, kind: object, message: Json) -> bool:
        if kind == "input_audio":
            await self.hear(from_base64(message.get("audio")))
        elif kind == "session.finalize":
            self.end_segment(asked=True)
        return kind in ("input_audio", "session.finalize")

    async def send_partial(self, segment: Segment, text: str) -> None:
        await self._transcript("interim_transcript", segment, text)

    async def send_final(self, segment: Segment, text: str, asked: bool) -> None:
        if segment.has_speech:
            await self._transcript("final_transcript", segment, text)
        if asked:
            await self.send("session.finalized")

    async def _transcript(self, kind: str, segment: Segment, text: str) -> None:
        await self.send(
            kind,
            transcript=text,
            language=self._language,
            start=segment.start_s,
            duration=round(segment.end_s - segment.start_s, 3),
            confidence=1.0,
            words=heard_words(segment, text),
        )


class GatewayTts(_GatewaySession):
    _utterance: Utterance | None = None

    def create(self, message: Json) -> None:
        asked = shaped(_Settings, message)
        self._wire = WireAudio(asked.encoding, asked.sample_rate)
        # The client puts spaces between Cartesia's words, and expects any other vendor's to have them.
        self._space = "" if str(message.get("model")).startswith("cartesia") else " "

    async def take(self, kind: object, message: Json) -> bool:
        if kind not in ("input_transcript", "session.flush"):
            return False
        if self._utterance is None:
            self._utterance = Utterance(self.services, self._wire)
            self.start(self._speak(self._utterance), in_order=True)
        if kind == "input_transcript":
            self._utterance.add(shaped(_Text, message).transcript, at_once=True)
        else:
            self._utterance.end()
            self._utterance = None
        return True

    async def _speak(self, utterance: Utterance) -> None:
        async with aclosing(utterance.spoken()) as parts:
            async for part in parts:
                if isinstance(part, bytes):
                    await self.send("output_audio", audio=to_base64(part))
                elif isinstance(part, list):
                    words = [word | {"word": word["word"] + self._space} for word in part]
                    await self.send("output_alignment", words=words)
        await self.send("done")
