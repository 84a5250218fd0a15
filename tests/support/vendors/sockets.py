"""The WebSocket protocols of the stand-in server in server.py."""

import asyncio
import base64
import json
import time
from contextlib import suppress

import numpy as np
from aiohttp import WSMsgType, web

WORDS = "What should I see in Rome?"
REPLY = "See the Forum first. Then walk up the hill to the gardens, and stay for the sunset."


def tone(seconds, rate, silence_s=0):
    samples = np.sin(np.arange(round(seconds * rate)) * 2 * np.pi * 440 / rate) * 8000
    return bytes(round(silence_s * rate) * 2) + samples.astype("<i2").tobytes()


def encoded(audio):
    return base64.b64encode(audio).decode()


_FLUX_QUERY = set(
    "model encoding sample_rate eager_eot_threshold eot_threshold eot_timeout_ms keyterm language_hint "
    "mip_opt_out numerals profanity_filter redact tag version".split()
)


def _deepgram_refusal(reason):
    return web.json_response({"err_msg": reason}, status=400, headers={"dg-error": reason})


def _only(*kinds):
    def check(data, _hearing):
        return None if isinstance(data, bytes) or data["type"] in kinds else (1008, "Unknown message")

    return check


class Hearing:
    """A server's own VAD, by loudness."""

    def __init__(self, rate, silence_s):
        self.seconds = self._quiet_s = 0
        self.talking = False
        self._rate, self._silence_s = rate, silence_s

    def feed(self, pcm):
        samples = np.frombuffer(pcm, np.int16).astype(float)
        length_s = len(samples) / self._rate
        self.seconds += length_s
        self._quiet_s = 0 if len(samples) and samples.std() > 300 else self._quiet_s + length_s
        was, self.talking = (
            self.talking,
            self._quiet_s == 0 or (self.talking and self._quiet_s < self._silence_s),
        )
        return None if was == self.talking else "start" if self.talking else "stop"


class SocketProtocols:
    async def _converse(self, request, on_message, hello=None):
        """`on_message` may give work to do meanwhile, as a server goes on reading while it answers."""
        socket, tasks = web.WebSocketResponse(), []
        self._sockets.add(socket)
        socket.headers["dg-request-id"] = "stand-in"
        await socket.prepare(request)

        async def quietly(work):
            with suppress(ConnectionError):
                await work

        try:
            if self.fault == "garbage":
                await socket.send_str(self.garbage)
                await socket.close(code=1011)
            if hello:
                await socket.send_json(hello)
            async for message in socket:
                data = json.loads(message.data) if message.type is WSMsgType.TEXT else message.data
                if isinstance(data, dict) and data.get("type") != "input_audio_buffer.append":
                    self.messages.append(data)
                if work := on_message(socket, data):
                    tasks.append(asyncio.create_task(quietly(work)))
        finally:
            self._sockets.discard(socket)
            for task in tasks:
                task.cancel()
        return socket

    async def _transcribing(
        self, request, *, hello=None, silence_s, partial, final, flush, close, check=None
    ):
        """`check` gives a close code and reason for a message that the vendor would not take."""
        hearing, unfinished = Hearing(16_000, silence_s), False

        async def begin(socket):
            if self.fault not in ("hang", "empty"):
                for message in partial:
                    await socket.send_json(message)
            await asyncio.sleep(0.4)
            await self._midway(request)

        async def finish(socket, text, asked):
            await self._work()
            await self._midway(request)
            await socket.send_json(final("" if self.fault == "empty" else text, asked))

        async def end(socket):
            await socket.send_json(close[1])
            await socket.close()

        def on_message(socket, data):
            nonlocal unfinished
            if check and (refusal := check(data, hearing)):
                return socket.close(code=refusal[0], message=refusal[1].encode())
            event = hearing.feed(data) if isinstance(data, bytes) else data["type"]
            if event == "start" and not unfinished:
                unfinished = True
                return begin(socket)
            if event == flush or (event == "stop" and unfinished):
                text, unfinished = WORDS * unfinished, False
                return finish(socket, text, event == flush)
            return end(socket) if event == close[0] else None

        return await self._converse(request, on_message, hello)

    async def _nova(self, request):
        query = request.query
        if query.get("model", "").startswith("flux") or ("encoding" in query) != ("sample_rate" in query):
            return _deepgram_refusal("Flux is served at /v2/listen, and raw audio needs its rate.")

        def result(text, asked, final=True):
            model = {"name": "general", "version": "1", "arch": "nova-3"}
            return {
                "type": "Results",
                "channel_index": [0, 1],
                "start": 0.0,
                "duration": 1.0,
                "is_final": final,
                "speech_final": final and not asked,
                "from_finalize": asked and self.sends_finalized,
                "channel": {"alternatives": [{"transcript": text, "confidence": 0.9, "words": []}]},
                "metadata": {"request_id": "r", "model_info": model, "model_uuid": "m"},
            }

        metadata = {
            "type": "Metadata",
            "request_id": "r",
            "sha256": "0",
            "created": "",
            "duration": 1,
            "channels": 1,
        }
        partial = [result("What", False, final=False)]
        return await self._transcribing(
            request,
            silence_s=0.5,
            partial=partial,
            final=result,
            flush="Finalize",
            close=("CloseStream", metadata),
            check=_only("Finalize", "CloseStream", "KeepAlive"),
        )

    async def _flux(self, request):
        model = request.query.get("model", "nova")
        if model.startswith("nova") or not _FLUX_QUERY.issuperset(request.query):
            return _deepgram_refusal("Unknown model or query parameter for /v2/listen.")
        if "language_hint" in request.query and model != "flux-general-multi":
            return _deepgram_refusal("language_hint needs flux-general-multi.")

        def info(event, text):
            return {"type": "TurnInfo", "event": event, "turn_index": 0, "transcript": text, "words": []}

        return await self._transcribing(
            request,
            hello={"type": "Connected", "request_id": "r", "sequence_id": 0},
            silence_s=0.5,
            partial=[info("StartOfTurn", "What"), info("Update", "What should")],
            final=lambda text, _: info("EndOfTurn", text),
            flush="ForceEndTurn",
            close=("CloseStream", info("Update", "")),
            check=_only("Configure", "CloseStream", "ForceEndTurn"),
        )

    async def _assemblyai(self, request):
        def turn(text, _asked, final=True):
            ending = {
                "end_of_turn": final,
                "turn_is_formatted": final,
                "end_of_turn_confidence": float(final),
            }
            return {"type": "Turn", "turn_order": 0, "transcript": text, "words": [], **ending}

        start = time.monotonic()

        def check(data, hearing):
            if isinstance(data, bytes) and not 50 <= len(data) / 32 <= 1000:
                return 3007, "Input duration violation"
            if hearing.seconds > time.monotonic() - start + 1:
                return 3007, "Audio transmission rate exceeded"
            return None

        termination = {"type": "Termination", "audio_duration_seconds": 1, "session_duration_seconds": 1}
        return await self._transcribing(
            request,
            hello={"type": "Begin", "id": "r", "expires_at": 0},
            silence_s=1,
            partial=[turn("What", False, final=False)],
            final=turn,
            flush="ForceEndpoint",
            close=("Terminate", termination),
            check=check,
        )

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

    async def _cartesia(self, request):
        texts = {}

        async def speak(socket, data):
            context = {"context_id": data["context_id"], "status_code": 206}

            async def send(audio):
                await socket.send_json({"type": "chunk", "data": encoded(audio), "done": False, **context})

            await self._say(request, texts[data["context_id"]], data["output_format"]["sample_rate"], send)
            await socket.send_json({"type": "done", "done": True, **context})

        def on_message(socket, data):
            texts[data["context_id"]] = texts.get(data["context_id"], "") + data.get("transcript", "")
            return speak(socket, data) if data.get("continue") is False else None

        return await self._converse(request, on_message)

    async def _elevenlabs(self, request):
        texts, rate = {}, int(request.query["output_format"].removeprefix("pcm_"))

        async def speak(socket, context, text):
            await self._say(
                request,
                text,
                rate,
                lambda audio: socket.send_json({"audio": encoded(audio), "contextId": context}),
            )
            await socket.send_json({"isFinal": True, "contextId": context})

        def on_message(socket, data):
            context = data.get("context_id")
            texts[context] = texts.get(context, "") + data.get("text", "")
            if data.get("close_socket"):
                return socket.close()
            return (
                speak(socket, context, texts.pop(context))
                if data.get("close_context") and texts[context]
                else None
            )

        return await self._converse(request, on_message)
