"""The WebSocket protocols of the stand-in server in vendors.py."""

import asyncio
import base64
import json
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
        socket.headers["dg-request-id"] = "stand-in"
        await socket.prepare(request)

        async def quietly(work):
            with suppress(ConnectionError):
                await work

        try:
            if hello:
                await socket.send_json(hello)
            async for message in socket:
                data = json.loads(message.data) if message.type is WSMsgType.TEXT else message.data
                if isinstance(data, dict) and data.get("type") != "input_audio_buffer.append":
                    self.messages.append(data)
                if work := on_message(socket, data):
                    tasks.append(asyncio.create_task(quietly(work)))
        finally:
            for task in tasks:
                task.cancel()
        return socket

    async def _transcribing(self, request, *, hello=None, silence_s, partial, final, flush, close):
        hearing, unfinished = Hearing(16_000, silence_s), False

        async def begin(socket):
            if self.fault != "hang":
                for message in partial:
                    await socket.send_json(message)
            await asyncio.sleep(0.4)
            await self._midway(request)

        async def finish(socket, text, asked):
            await self._work()
            await socket.send_json(final(text, asked))

        async def end(socket):
            await socket.send_json(close[1])
            await socket.close()

        def on_message(socket, data):
            nonlocal unfinished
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
        )

    async def _flux(self, request):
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
        )

    async def _assemblyai(self, request):
        def turn(text, _asked, final=True):
            ending = {
                "end_of_turn": final,
                "turn_is_formatted": final,
                "end_of_turn_confidence": float(final),
            }
            return {"type": "Turn", "turn_order": 0, "transcript": text, "words": [], **ending}

        termination = {"type": "Termination", "audio_duration_seconds": 1, "session_duration_seconds": 1}
        return await self._transcribing(
            request,
            hello={"type": "Begin", "id": "r", "expires_at": 0},
            silence_s=1,
            partial=[turn("What", False, final=False)],
            final=turn,
            flush="ForceEndpoint",
            close=("Terminate", termination),
        )

    async def _say(self, request, text, rate, send):
        """Ten times as fast as it is spoken, so that it can be cancelled midway."""
        await self._work()
        audio, size = tone(len(text) / 15, rate, self.silence_s), rate // 5 + 1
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

    async def _realtime(self, request):
        hearing, count, cancelled, session = Hearing(24_000, 0.4), 0, set(), {}

        async def answer(socket, number, stopped):
            def send(kind, **fields):
                return socket.send_json({"type": kind, **fields})

            item, own = (
                {"item_id": f"heard-{number}"},
                {"response_id": f"r{number}", "item_id": f"said-{number}"},
            )
            if stopped:
                await send(
                    "input_audio_buffer.speech_stopped", audio_end_ms=round(hearing.seconds * 1000), **item
                )
            await send("input_audio_buffer.committed", **item)
            if session["type"] == "transcription":
                await self._work()
                await send("conversation.item.input_audio_transcription.delta", delta="What", **item)
                await self._midway(request)
            await send("conversation.item.input_audio_transcription.completed", transcript=WORDS, **item)
            if session["type"] == "realtime":
                await send("response.created", response={"id": own["response_id"]})
                await send("response.output_audio_transcript.delta", delta=REPLY[:40], **own)
                await self._say(
                    request,
                    REPLY[:40],
                    24_000,
                    lambda audio: send("response.output_audio.delta", delta=encoded(audio), **own),
                )
                usage = {
                    "input_tokens": 30,
                    "output_tokens": 50,
                    "output_token_details": {"audio_tokens": 40},
                }
                status = "cancelled" if number in cancelled else "completed"
                await send(
                    "response.done", response={"id": own["response_id"], "status": status, "usage": usage}
                )

        def on_message(socket, data):
            nonlocal count
            event = data["type"]
            if event == "session.update":
                session.update(data["session"])
                return socket.send_json({"type": "session.updated", "session": session})
            if event == "input_audio_buffer.append" and session["audio"]["input"].get("turn_detection", True):
                event = hearing.feed(base64.b64decode(data["audio"]))
            if event == "start":
                cancelled.add(count)
                return socket.send_json(
                    {"type": "input_audio_buffer.speech_started", "item_id": f"heard-{count + 1}"}
                )
            if event in ("stop", "input_audio_buffer.commit"):
                count += 1
                return answer(socket, count, event == "stop")
            return None

        return await self._converse(request, on_message, {"type": "session.created", "session": {}})
