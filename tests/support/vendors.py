"""Stand-ins for the vendors' wire protocols, on one loopback server. None of them is the vendor."""

import asyncio
import json
import threading
import time

import psutil
from aiohttp import web

from tests.support.vendor_sockets import REPLY, WORDS, SocketProtocols


class Vendors(SocketProtocols):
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

    def client_sockets(self):
        """This process's, idle ones included, which `open` does not count."""
        address = self._runner.addresses[0]
        return [one for one in psutil.Process().net_connections("tcp") if one.raddr == address]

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
