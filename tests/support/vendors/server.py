"""Stand-ins for the vendors' wire protocols, on one loopback server. None of them is the vendor.

Each refuses what its vendor's documents say is refused, so that a client that is out of line fails.
Where `serve` speaks a protocol, that code is used, and only the script and the faults are here.
"""

import asyncio
import json
import threading

import psutil
from aiohttp import web

from tests.support.vendors.openai_routes import OpenAIRoutes, refusal
from tests.support.vendors.realtime import RealtimeRoute
from tests.support.vendors.sockets import REPLY, SocketProtocols
from tests.support.vendors.tools import ToolScript, anthropic_fault, anthropic_rounds
from turnscope.server.app import errors_as_json


def _in_halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class Vendors(SocketProtocols, OpenAIRoutes, RealtimeRoute, ToolScript):
    def __init__(self):
        # None, "refuse", "garbage", or one that strikes once a request is under way: "hang", "die", "empty".
        self.fault = None
        self.garbage = "<html>Bad gateway</html>"
        # What a reasoning model spends, unseen, before its reply.
        self.reasoning_tokens = 300
        # Whether the models whose end OpenAI has announced are gone.
        self.after_shutdowns = False
        self.anthropic_stop_reason, self.anthropic_cached_tokens = "end_turn", 0
        # A Realtime response's audio items, its status, and events to send before it.
        self.realtime_items, self.realtime_status, self.realtime_preface = 1, "completed", []
        # The codes of the errors that it sent, and the IDs of each response's audio items.
        self.realtime_errors, self.realtime_said = [], {}
        # The rounds of (name, arguments) that a model with tools calls in each turn, and what it says first.
        self.tool_rounds, self.preamble = None, ""
        # Whether each round has reasoning that must be sent back with it, and what has been sent out.
        self.signs_calls, self.signatures = False, {}
        self._sockets = set()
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
        app = web.Application(middlewares=[self._count, errors_as_json], client_max_size=10**8)
        for path, handler in {
            "/v1/listen": self._nova,
            "/v2/listen": self._flux,
            "/v3/ws": self._assemblyai,
            "/v1/text-to-speech/{voice}/multi-stream-input": self._elevenlabs,
            "/tts/websocket": self._cartesia,
            "/v1/realtime": self._realtime,
            "/v1/messages": self._anthropic,
            "/v1/chat/completions": self._chat,
            "/v1/responses": self._responses,
            "/openai/deployments/{name}/chat/completions": self._azure_chat,
            "/openai/realtime": self._azure_realtime,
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

    def ping_sockets(self):
        for socket in list(self._sockets):
            self._wait(socket.ping())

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
        if self.fault == "garbage" and "Upgrade" not in request.headers:
            await request.read()
            return web.Response(text=self.garbage)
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

    async def _between_tokens(self, request):
        await self._midway(request)
        await asyncio.sleep(self.token_s)

    def _words(self):
        return [] if self.fault == "empty" else self.reply.split()

    async def _anthropic(self, request):
        body = await request.json()
        if "anthropic-version" not in request.headers or not {"model", "max_tokens"} <= body.keys():
            return refusal("anthropic-version, model and max_tokens are required")
        if any(message["role"] not in ("user", "assistant") for message in body["messages"]):
            return refusal("messages: Unexpected role")
        if body.get("thinking", {}).get("budget_tokens", 0) >= body["max_tokens"]:
            return refusal("max_tokens must be greater than thinking.budget_tokens")
        if fault := anthropic_fault(body, self.signatures):
            return refusal(fault)
        calls = self._calls_due([tool["name"] for tool in body.get("tools", [])], anthropic_rounds(body))
        self.messages.append(body)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(kind, **fields):
            await response.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

        message = {"id": "m", "type": "message", "role": "assistant", "content": [], "model": "stand-in"}
        usage = {
            "input_tokens": 40,
            "output_tokens": 1,
            "cache_read_input_tokens": self.anthropic_cached_tokens,
        }
        await send("message_start", message={**message, "usage": usage})
        if calls and self.signs_calls:
            await send("content_block_start", index=9, content_block={"type": "thinking", "thinking": ""})
            await send("content_block_delta", index=9, delta={"type": "thinking_delta", "thinking": "Hm."})
            signature = {"type": "signature_delta", "signature": self.signatures[calls[0].id]}
            await send("content_block_delta", index=9, delta=signature)
            await send("content_block_stop", index=9)
        await send("content_block_start", index=0, content_block={"type": "text", "text": ""})
        await self._work()
        for word in self.preamble.split() if calls else self._words():
            await send("content_block_delta", index=0, delta={"type": "text_delta", "text": f" {word}"})
            if self.fault == "die":
                return response
            await asyncio.sleep(self.token_s)
        await send("content_block_stop", index=0)
        for index, call in enumerate(calls, 1):
            block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
            await send("content_block_start", index=index, content_block=block)
            for part in _in_halves(call.arguments):
                await send(
                    "content_block_delta",
                    index=index,
                    delta={"type": "input_json_delta", "partial_json": part},
                )
            await send("content_block_stop", index=index)
        reason = (
            "tool_use" if calls and self.anthropic_stop_reason == "end_turn" else self.anthropic_stop_reason
        )
        await send("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 17})
        await send("message_stop")
        return response
