"""Stand-ins for the vendors' wire protocols, on one loopback server. None of them is the vendor."""

import asyncio
import base64
import json
import threading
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


class Vendors:
    def __init__(self):
        # None, "refuse", "hang" or "die". The last two strike once a request is under way.
        self.fault = None
        self.delay_s = 0.05
        self.token_s = 0.01
        self.silence_s = 0
        self.reply = REPLY
        self.speech_rate = 24_000
        self.sends_finalized = True
        self.requests, self.messages, self.first_token_ms = [], [], {}
        self.open = self.most_open = 0
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        app = web.Application(middlewares=[self._count], client_max_size=10**8)
        for path, handler in {
            "/v1/listen": self._nova,
            "/v2/listen": self._flux,
            "/v3/ws": self._assemblyai,
            "/v1/text-to-speech/{voice}/multi-stream-input": self._elevenlabs,
            "/tts/websocket": self._cartesia,
            "/v1/realtime": self._realtime,
            "/v1/messages": self._anthropic,
            "/v1/chat/completions": self._chat,
            "/v1/audio/transcriptions": self._transcription,
            "/v1/audio/speech": self._speech,
        }.items():
            app.router.add_route("*", path, handler)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._wait(self._runner.setup())
        self._wait(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self._wait(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def sent(self, key, value=None):
        return [one for one in self.messages if key in one and value in (None, one[key])]

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(10)

    @web.middleware
    async def _count(self, request, handler):
        if request.path == "/v1/models":
            return web.json_response({"data": []})
        self.requests.append(request)
        if self.fault == "refuse":
            quoted = f"Invalid key in {dict(request.headers)} at {request.path_qs}"
            return web.json_response({"error": {"message": quoted}}, status=401)
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            return await handler(request)
        except ConnectionError:
            return web.Response()
        finally:
            self.open -= 1

    async def _midway(self, request):
        if self.fault == "die":
            await asyncio.sleep(0.05)
            request.transport.abort()
            raise ConnectionError

    async def _work(self):
        await asyncio.sleep(3600 if self.fault == "hang" else self.delay_s)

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

    async def _events(self, request):
        self.messages.append(await request.json())
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Request-Id": "theirs"})
        await response.prepare(request)
        return response

    async def _anthropic(self, request):
        response = await self._events(request)

        async def send(kind, **fields):
            await response.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

        message = {"id": "m", "type": "message", "role": "assistant", "content": [], "model": "stand-in"}
        await send("message_start", message={**message, "usage": {"input_tokens": 40, "output_tokens": 1}})
        await send("content_block_start", index=0, content_block={"type": "text", "text": ""})
        await self._work()
        for word in REPLY.split():
            await send("content_block_delta", index=0, delta={"type": "text_delta", "text": f" {word}"})
            if self.fault == "die":
                return response
            await asyncio.sleep(self.token_s)
        await send("content_block_stop", index=0)
        await send("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 17})
        await send("message_stop")
        return response

    async def _chat(self, request):
        """It notes when it really sent each first token. Offered a tool, it says a word and calls it."""
        start, response = time.perf_counter(), await self._events(request)
        body = await request.json()

        async def send(delta=None, finish=None, **more):
            choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
            chunk = {
                "id": "c",
                "object": "chat.completion.chunk",
                "created": 0,
                "model": "m",
                "choices": choices,
            }
            await response.write(f"data: {json.dumps(chunk | more)}\n\n".encode())

        await send({"role": "assistant", "content": ""})
        await self._work()
        self.first_token_ms[request.headers.get("X-Request-Id")] = (time.perf_counter() - start) * 1000
        words = self.reply.split()
        if body.get("tools") and body["messages"][-1]["role"] == "user":
            words, tool = [], {"name": body["tools"][0]["function"]["name"], "arguments": "{}"}
            if "preamble" in tool["name"]:
                await send({"content": "Let me check. "})
            await send(
                {
                    "tool_calls": [
                        {"index": 0, "id": f"t{len(self.messages)}", "type": "function", "function": tool}
                    ]
                }
            )
        for word in words:
            await send({"content": f" {word}"})
            await self._midway(request)
            await asyncio.sleep(self.token_s)
        await send({}, "stop")
        await send(
            usage={"prompt_tokens": 40, "completion_tokens": len(words), "total_tokens": 40 + len(words)}
        )
        await response.write(b"data: [DONE]\n\n")
        return response

    async def _transcription(self, request):
        form = await request.post()
        self.messages.append({name: value for name, value in form.items() if name != "file"})
        assert form["file"].file.read(4) == b"RIFF"
        await self._work()
        await self._midway(request)
        return web.json_response({"text": WORDS})

    async def _speech(self, request):
        self.messages.append(body := await request.json())
        response = web.StreamResponse(headers={"Content-Type": "audio/pcm"})
        await response.prepare(request)

        async def in_odd_pieces(audio):
            await response.write(audio[:1001])
            await response.write(audio[1001:])

        await self._say(request, body["input"], self.speech_rate, in_odd_pieces)
        return response
