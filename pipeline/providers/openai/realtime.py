"""Sessions of OpenAI's Realtime protocol, through the official client."""

import base64
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from turnscope.core.audio_format import RATE, Pcm
from turnscope.core.failure import ServiceError
from turnscope.core.resampling import Resampler
from turnscope.core.secrets import brief
from turnscope.core.tables import merged
from turnscope.net.exchange import Exchange
from turnscope.net.failures import DroppedError, Peer
from turnscope.net.keys import KeyFilter
from turnscope.net.server_sent_events import TOO_LARGE
from turnscope.pipeline.providers.interfaces import Request
from turnscope.pipeline.providers.openai.client import OpenAIClient, span_headers
from turnscope.pipeline.providers.openai.models import DEFAULT_MODELS
from turnscope.pipeline.providers.openai.realtime_events import WIRE_RATE, RealtimeEvent

if TYPE_CHECKING:
    from openai.resources.realtime.realtime import AsyncRealtimeConnection

    from turnscope.pipeline.providers.openai.official import OfficialClient

# The response ended by itself just as it was cancelled.
_HARMLESS = "response_cancel_not_active"
_FATAL = ("session_expired", "invalid_api_key", "insufficient_quota", "model_not_found")


class RealtimeSession:
    def __init__(
        self, connection: "AsyncRealtimeConnection", server: Peer, exchange: Exchange, keys: list[str]
    ) -> None:
        self.server = server
        # That of the request now using the session.
        self.exchange = exchange
        self._connection = connection
        self._keys = keys
        self._spoken = KeyFilter(keys)
        self._resampler = Resampler(RATE, WIRE_RATE)

    async def send(self, kind: str, **fields: Any) -> None:
        """Sends an event. On a closed socket it does nothing, and `next_event` says why."""
        with suppress(ConnectionClosed):
            # The typed `send` would walk each 20 ms of audio through the client's schema.
            await self._connection.send_raw(json.dumps({"type": kind, **fields}))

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

    async def close(self) -> None:
        await self._connection.close()

    async def _receive(self) -> bytes:
        try:
            message = await self._connection.recv_bytes()
        except ConnectionClosed as closed:
            if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG:
                raise ServiceError(TOO_LARGE) from None
            code, reason = (closed.rcvd.code, brief(closed.rcvd.reason)) if closed.rcvd else (1006, "")
            cause = f"{self.server.name} closed the connection (code {code}{reason and ': '}{reason})"
            raise DroppedError(". ".join(filter(None, [cause, self.exchange.last_error]))) from None
        self.exchange.read_at = time.perf_counter()
        return message


class RealtimeClient(OpenAIClient):
    async def open_session(
        self, wanted: dict[str, Any], request: Request, exchange: Exchange, service: str
    ) -> RealtimeSession:
        """A session that has taken `wanted`, with the user's parameters over it. The caller closes it."""
        server = cast("OfficialClient", self.server)
        connection = await server.open_socket(self._query(wanted), span_headers(service, request), exchange)
        session = RealtimeSession(connection, server, exchange, self.keys)
        try:
            await session.send("session.update", session=merged(wanted, self.endpoint.parameters))
            while (event := await session.next_event()).type != "session.updated":
                if event.type == "error":
                    raise server.reported(event.error)
        except BaseException:
            await session.close()
            raise
        return session

    @asynccontextmanager
    async def session(
        self, wanted: dict[str, Any], request: Request, exchange: Exchange, service: str
    ) -> AsyncIterator[RealtimeSession]:
        session = await self.open_session(wanted, request, exchange, service)
        try:
            yield session
        finally:
            await session.close()

    def _query(self, wanted: dict[str, Any]) -> dict[str, str]:
        model = self.endpoint.model or DEFAULT_MODELS["realtime"]
        if wanted["type"] != "transcription":
            return {"model": model}
        # OpenAI takes a transcription's model only in the session, and Speaches needs it in the URL too.
        openais = self.address.at_openai or self.address.at_azure or model.startswith("gpt-")
        return {"intent": "transcription"} | ({} if openais else {"model": model})
