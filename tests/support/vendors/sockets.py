"""The stand-in server's sockets for speech. `serve` has no AssemblyAI or ElevenLabs, so they are here."""

import asyncio
import time

import numpy as np

from tests.support.vendors.scripted import WORDS as WORDS
from tests.support.vendors.scripted import Observed
from turnscope.server.cartesia import Sonic
from turnscope.server.deepgram import Flux, Nova
from turnscope.server.listening import ListeningSession
from turnscope.server.session import Session
from turnscope.server.wire_audio import WireAudio, to_base64

REPLY = "See the Forum first. Then walk up the hill to the gardens, and stay for the sunset."


def tone(seconds, rate, silence_s=0):
    samples = np.sin(np.arange(round(seconds * rate)) * 2 * np.pi * 440 / rate) * 8000
    return bytes(round(silence_s * rate) * 2) + samples.astype("<i2").tobytes()


class _Nova(Observed, Nova):
    async def send(self, kind, **fields):
        if not self.vendors.sends_finalized:
            fields["from_finalize"] = False
        await super().send(kind, **fields)


class _Flux(Observed, Flux):
    pass


class _Cartesia(Observed, Sonic):
    pass


class _AssemblyAI(Observed, ListeningSession):
    async def on_open(self):
        await super().on_open()
        self._start = time.monotonic()
        self.listen(WireAudio("linear16", 16_000), 1000)
        await self.send("Begin", id="r", expires_at=0)

    async def on_bytes(self, data):
        if not 50 <= len(data) / 32 <= 1000:
            raise ValueError("Input duration violation")
        if self.endpointer.heard_s > time.monotonic() - self._start + 1:
            raise ValueError("Audio transmission rate exceeded")
        await self.hear(data)

    async def on_message(self, message):
        if message["type"] == "ForceEndpoint":
            self.end_segment(asked=True)
        elif message["type"] == "Terminate":
            await self.send("Termination", audio_duration_seconds=1, session_duration_seconds=1)
            await self.socket.close()

    async def report(self, error):
        await self.socket.close(code=3007, message=str(error).encode())

    async def send_partial(self, segment, text, final=False):
        ending = {"end_of_turn": final, "turn_is_formatted": final, "end_of_turn_confidence": float(final)}
        await self.send("Turn", turn_order=0, transcript=text, words=[], **ending)

    async def send_final(self, segment, text, asked):
        await self.send_partial(segment, text, final=True)


class _ElevenLabs(Observed, Session):
    async def on_open(self):
        await super().on_open()
        self._texts = {}

    async def on_message(self, message):
        context = message.get("context_id")
        self._texts[context] = self._texts.get(context, "") + message.get("text", "")
        if message.get("close_socket"):
            await self.socket.close()
        elif message.get("close_context") and self._texts[context]:
            self.start(self._speak(context, self._texts.pop(context)))

    async def report(self, error):
        raise error

    async def _speak(self, context, text):
        rate = int(self.request.query["output_format"].removeprefix("pcm_"))
        async for audio in self.services.speak(text, rate):
            await self.socket.send_json({"audio": to_base64(audio), "contextId": context})
        await self.socket.send_json({"isFinal": True, "contextId": context})


class SocketProtocols:
    async def _nova(self, request):
        return await _Nova(self, request).serve()

    async def _flux(self, request):
        return await _Flux(self, request).serve()

    async def _assemblyai(self, request):
        return await _AssemblyAI(self, request).serve()

    async def _cartesia(self, request):
        return await _Cartesia(self, request).serve()

    async def _elevenlabs(self, request):
        return await _ElevenLabs(self, request).serve()

    async def _say(self, request, text, rate, send):
        """Ten times as fast as it is spoken, so that it can be cancelled midway."""
        await self._work()
        audio, size = (
            tone(0 if self.fault == "empty" else len(text) / 15, rate, self.silence_s),
            rate // 5 + 1,
        )
        for start in range(0, len(audio), size * 2):
            await send(audio[start : start + size * 2])
            await self._midway(request)
            await asyncio.sleep(self.token_s * 2)
