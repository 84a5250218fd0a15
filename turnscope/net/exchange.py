"""One HTTP request and its reply, whichever library carries them."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from turnscope.core import secrets
from turnscope.core.failure import ServiceError
from turnscope.net.failures import DroppedError, Peer
from turnscope.net.server_sent_events import MAX_MESSAGE_BYTES, TOO_LARGE, Event, EventParser
from turnscope.pipeline.providers.interfaces import Request

CONNECT_AHEAD_S = 2.0
# A kept connection that ends later than this after a request was alive for it: the server dropped it.
MAX_STALE_S = 1.0
_SERVERS_OWN = re.compile(r"request-?id|timing|processing|latency|(?:-time|-ms|duration)$|^cf-ray$")


@dataclass
class Exchange:
    """What a request met on its way. Times are time.perf_counter() values."""

    # None on a connection that was already open.
    connect_ms: float | None = None
    # The time lost on a kept connection that the server had closed, before the request went on a new one.
    stale_ms: float | None = None
    status: int | None = None
    # The server's own timings and request IDs.
    server: dict[str, Any] = field(default_factory=dict)
    # When the last bytes were read.
    read_at: float = 0.0
    # The last error that the server reported and carried on from.
    last_error: str | None = None

    def note_reply(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        for name, value in headers.items():
            if _SERVERS_OWN.search(name.lower()):
                self.server[name.lower()] = secrets.brief(value.encode("ascii", "replace").decode())

    def note_connected(self, start: float) -> None:
        self.connect_ms = round((time.perf_counter() - start) * 1000, 2)

    def note_stale(self, start: float) -> None:
        self.stale_ms = round((time.perf_counter() - start) * 1000, 2)


@dataclass(frozen=True)
class Post:
    path: str
    headers: Mapping[str, str]
    body: Mapping[str, Any]
    # With a file to upload, the body goes as a form.
    wav: bytes | None = None


class Body:
    """A reply's body, read as it comes. `read` gives no bytes at its end."""

    def __init__(self, content_type: str, read: Callable[[], Awaitable[bytes]], exchange: Exchange) -> None:
        self.content_type = content_type.lower()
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

    async def events(self) -> AsyncGenerator[Event]:
        """Its server-sent events. Servers mislabel their replies, so a whole document is one event too."""
        block = await self.some()
        while block.isspace() and (more := await self.some()):
            block = more
        if block.lstrip().startswith((b"{", b"<")):
            yield Event("", (await self.whole(block)).decode(errors="replace"))
            return
        parser = EventParser()
        while block:
            for event in parser.feed(block):
                yield event
            block = await self.some()
        for event in parser.finish():
            yield event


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
        start = time.perf_counter()
        async with AsyncExitStack() as closing:
            try:
                body = await closing.enter_async_context(self._send(post, exchange, False))
            except DroppedError:
                kept = exchange.connect_ms is None and exchange.status is None
                if not kept or time.perf_counter() - start > MAX_STALE_S:
                    raise
                exchange.note_stale(start)
                body = await closing.enter_async_context(self._send(post, exchange, True))
            yield body


def trace_headers(request: Request, parent_span_id: str) -> dict[str, str]:
    return {"traceparent": f"00-{request.request_id}-{parent_span_id}-01", "X-Request-Id": request.request_id}
