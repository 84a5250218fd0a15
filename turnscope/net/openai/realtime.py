"""Sessions of OpenAI's Realtime protocol."""

import asyncio
import base64
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from turnscope.core.audio_format import RATE, Pcm
from turnscope.core.dialogue import Exchange, Request
from turnscope.core.failure import ServiceError
from turnscope.core.resampling import Resampler
from turnscope.core.tables import merged
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.exchange import span_headers
from turnscope.net.failures import Peer
from turnscope.net.http import Server, Socket, receive
from turnscope.net.keys import KeyFilter
from turnscope.net.openai.client import OpenAIClient, bare
from turnscope.net.openai.models import DEFAULT_MODELS
from turnscope.net.openai.realtime_events import WIRE_RATE, RealtimeEvent

_MAX_UNREAD = 16
# The response ended by itself just as it was cancelled.
_HARMLESS = "response_cancel_not_active"
_FATAL = ("session_expired", "invalid_api_key", "insufficient_quota", "model_not_found")


class RealtimeSession:
    def __init__(self, socket: Socket, server: Peer, exchange: Exchange, keys: list[str]) -> None:
        self.server = server
        # That of the request now using the session.
        self.exchange = exchange
        self._socket = socket
        self._unread: asyncio.Queue[str | bytes | Exception] = asyncio.Queue(_MAX_UNREAD)
        self._reading = asyncio.create_task(self._read())
        self._keys = keys
        self._spoken = KeyFilter(keys)
        self._resampler = Resampler(RATE, WIRE_RATE)

    async def send(self, kind: str, **fields: Any) -> None:
        """Sends an event. On a closed socket it does nothing, and `next_event` says why."""
        with suppress(ConnectionError):
            await self._socket.send_json({"type": kind, **fields})

    async def send_audio(self, pcm: bytes | Pcm) -> None:
        audio = base64.b64encode(self._resampler.feed(pcm).tobytes()).decode()
        await self.send("input_audio_buffer.append", audio=audio)

    async def next_event(self) -> RealtimeEvent:
        """The server's next event.

        Most errors leave the session usable. Those are events like any other, and are kept as
        `exchange.last_error` to explain a later time-out or close.
        """
        while True:
            event = self.server.shaped(RealtimeEvent, self.server.decoded(await self._receive()))
            if event.type != "error":
                event.delta = self._spoken.feed(event.delta)
                event.transcript = KeyFilter(self._keys).feed(event.transcript or "")
                return event
            if event.error_field("code") in _FATAL:
                raise self.server.reported(event.error)
            if event.error_field("code") != _HARMLESS:
                self.exchange.last_error = str(self.server.reported(event.error))
                return event

    async def aclose(self) -> None:
        self._reading.cancel()
        async with self._socket:
            await asyncio.wait([self._reading])

    async def _read(self) -> None:
        """aiohttp answers a ping only while it reads, and a server drops an idle session that does not."""
        while True:
            try:
                message: str | bytes | Exception = await receive(self._socket, self.server.name)
            except Exception as error:
                message = error
            await self._unread.put(message)

    async def _receive(self) -> str | bytes:
        message = await self._unread.get()
        if isinstance(message, ServiceError) and self.exchange.last_error:
            raise ServiceError(f"{message}. {self.exchange.last_error}", message.kind)
        if isinstance(message, Exception):
            raise message
        self.exchange.read_at = time.perf_counter()
        return message


class RealtimeClient(OpenAIClient[ApiEndpoint]):
    server: Server

    def __init__(self, endpoint: ApiEndpoint) -> None:
        # Azure's dated Realtime route is beside the deployments, and names one in its query.
        super().__init__(endpoint, carrier=lambda address, *rest: bare(address.beside_deployments, *rest))

    async def open_session(self, wanted: dict[str, Any], request: Request, service: str) -> RealtimeSession:
        """A session that has taken `wanted`, with the user's parameters over it. The caller closes it."""
        server, headers = self.server, span_headers(service, request)
        socket = await server.open_socket("/realtime", self._query(wanted), headers, request.exchange)
        session = RealtimeSession(socket, server, request.exchange, self.keys)
        try:
            await session.send("session.update", session=merged(wanted, self.endpoint.parameters))
            while (event := await session.next_event()).type != "session.updated":
                if event.type == "error":
                    raise server.reported(event.error)
        except BaseException:
            await session.aclose()
            raise
        return session

    def _query(self, wanted: dict[str, Any]) -> dict[str, str]:
        model = self.endpoint.model or DEFAULT_MODELS["realtime"]
        query = {"intent": "transcription"} if wanted["type"] == "transcription" else {}
        if self.address.dated_azure:
            return query | {
                "deployment": urlsplit(self.address.url).path.partition("/deployments/")[2] or model
            }
        # OpenAI takes a transcription's model only in the session, and Speaches needs it in the URL too.
        openais = self.address.at_openai or self.address.at_azure or model.startswith("gpt-")
        return query if query and openais else query | {"model": model}
