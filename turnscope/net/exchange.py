"""One HTTP request and its reply, whichever library carries them."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx2

from turnscope.core.dialogue import Exchange, Request
from turnscope.core.failure import ServiceError
from turnscope.instrumentation.telemetry.spans import operation_key, span_id
from turnscope.net.failures import Peer, json_or_text

CONNECT_AHEAD_S = 2.0
MAX_MESSAGE_BYTES = 16_000_000
TOO_LARGE = "the server sent one message over the limit of 16 MB"
_EVENTS = {"Content-Type": "text/event-stream; charset=utf-8-sig"}
_REQUEST = httpx2.Request("POST", "")
_KEEP_ALIVE_EVENTS = ("ping", "keepalive", "keep-alive", "heartbeat")
_DRAIN_S = 0.1
# A kept connection that ends later than this after a request was alive for it: the server dropped it.
MAX_STALE_S = 1.0


@dataclass(frozen=True)
class Post:
    path: str
    headers: Mapping[str, str]
    body: Mapping[str, Any]
    # With a file to upload, the body goes as a form.
    wav: bytes | None = None


class Body:
    """A reply's body, read as it comes. `read` gives no bytes at its end."""

    def __init__(
        self, server: Peer, content_type: str, read: Callable[[], Awaitable[bytes]], exchange: Exchange
    ) -> None:
        self.content_type = content_type.lower()
        self._server = server
        self._read = read
        self._exchange = exchange

    async def some(self) -> bytes:
        if block := await self._read():
            self._exchange.read_at = time.perf_counter()
        return block

    async def whole(self, start: bytes = b"") -> bytes:
        body = bytearray(start)
        while block := await self.some():
            body += block
            if len(body) > MAX_MESSAGE_BYTES:
                raise ServiceError(TOO_LARGE)
        return bytes(body)

    async def messages(self) -> AsyncGenerator[dict[str, Any]]:
        """Its events' JSON, up to [DONE]. Servers mislabel their replies, so a whole document is one too."""
        first = await self.some()
        while first.isspace() and (more := await self.some()):
            first = more
        if first.lstrip().startswith((b"{", b"<")):
            yield self._server.parsed(await self.whole(first))
            return
        async with aclosing(self._blocks(first)) as blocks:
            stream = httpx2.Response(200, headers=_EVENTS, content=blocks, request=_REQUEST)
            try:
                async for event in httpx2.EventSource(stream, MAX_MESSAGE_BYTES):
                    if event.data.strip() == "[DONE]":
                        await self.drain(blocks)
                        return
                    if event.event == "error":
                        raise self._server.reported(json_or_text(event.data))
                    if event.data.strip() and event.event not in _KEEP_ALIVE_EVENTS:
                        yield self._server.parsed(event.data)
            except httpx2.SSEError:
                raise ServiceError(TOO_LARGE) from None

    async def drain(self, rest: AsyncIterator[object]) -> None:
        """Reads what follows a complete reply, so that the connection can be used again. It is not timed."""
        read_at = self._exchange.read_at
        with suppress(TimeoutError, ServiceError):
            async with asyncio.timeout(_DRAIN_S):
                async for _ in rest:
                    pass
        self._exchange.read_at = read_at

    async def _blocks(self, block: bytes) -> AsyncGenerator[bytes]:
        while block:
            yield block
            block = await self.some()
        # The standard drops a last event with no blank line after it, but some servers end that way.
        yield b"\n\n"


class HttpClient(Peer, ABC):
    """The connections to one server. Requests are never queued, and one that failed is not retried."""

    @abstractmethod
    def _send(self, post: Post, exchange: Exchange, fresh: bool) -> AbstractAsyncContextManager[Body]:
        """Sends once, on a new connection if `fresh`. The server's faults are raised as ServiceError."""

    @abstractmethod
    async def connect_ahead(self) -> None:
        """Leaves a connection open, without a request that costs or counts."""

    @abstractmethod
    async def close(self) -> None: ...

    async def rehearse(self) -> None:
        """Pays the library's own first-use costs, with no request."""

    @asynccontextmanager
    async def post(self, post: Post, exchange: Exchange) -> AsyncIterator[Body]:
        """The reply to `post`.

        HTTP lets a server close an idle connection at any time, so a request that meets such a close
        before any reply goes once more, on a new connection, and `exchange.stale_ms` says so.
        """
        start, exchange.connect_ms, exchange.status = time.perf_counter(), None, None
        async with AsyncExitStack() as closing:
            try:
                body = await closing.enter_async_context(self._send(post, exchange, False))
            except ServiceError as error:
                kept = exchange.connect_ms is None and exchange.status is None
                if not (kept and was_stale(error, start)):
                    raise
                exchange.note_stale(start)
                body = await closing.enter_async_context(self._send(post, exchange, True))
            yield body


def was_stale(error: ServiceError, start: float) -> bool:
    """Whether the server had closed a kept connection before the request that was sent on it at `start`."""
    return error.kind == "dropped" and time.perf_counter() - start <= MAX_STALE_S


def span_headers(service: str, request: Request) -> dict[str, str]:
    key = operation_key(service, request.attempt, request.chunk, request.fallback)
    parent = span_id(request.request_id, key)
    return {"traceparent": f"00-{request.request_id}-{parent}-01", "X-Request-Id": request.request_id}
