"""HTTP and WebSocket connections on aiohttp.

The probes' HTTP goes this way: benchmarks/probe.py shows what OpenAI's client would add to their figures.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import aiohttp
from aiohttp.http import HttpProcessingError

from turnscope.core import compat, secrets
from turnscope.core.dialogue import Exchange
from turnscope.core.failure import ServiceError
from turnscope.net.exchange import (
    CONNECT_AHEAD_S,
    MAX_MESSAGE_BYTES,
    TOO_LARGE,
    Body,
    HttpClient,
    Post,
)
from turnscope.net.failures import json_or_text
from turnscope.net.network import basic_authorization, is_secure, origin, trusted_certificates

Socket = aiohttp.ClientWebSocketResponse[Any]

_CLOSE_S = 0.5


class Server(HttpClient):
    """Make it inside a running loop."""

    def __init__(
        self,
        url: str,
        authorization: str | None,
        keep_alive: bool = True,
        headers: Mapping[str, str] | None = None,
        model: str | None = None,
    ) -> None:
        super().__init__(url, model)
        self._parts, self._secure = urlsplit(url), is_secure(url)
        authorization = authorization or basic_authorization(url)
        certificates = self._secure and trusted_certificates()
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_create_start.append(_on_connecting)
        tracing.on_connection_create_end.append(_on_connected)
        tracing.on_request_end.append(_on_answered)
        tracing.on_request_redirect.append(self._on_redirect)
        # These go with each request: aiohttp would show a session's own headers to the proxy, in the clear.
        # A compressor holds a stream back until it has a block.
        self._headers = _joined(
            {"Accept-Encoding": "identity"} | ({"Authorization": authorization} if authorization else {}),
            headers or {},
        )

        def session(**reuse: Any) -> aiohttp.ClientSession:
            # The defaults would queue the 101st request, and drop a connection that is idle for 15 s.
            return aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=certificates, **reuse),
                timeout=aiohttp.ClientTimeout(total=None),
                cookie_jar=aiohttp.DummyCookieJar(),
                proxy=self.proxy,
                trace_configs=[tracing],
            )

        self._fresh = session(force_close=True)
        self._session = session(keepalive_timeout=3600) if keep_alive else self._fresh

    async def close(self) -> None:
        await self._session.close()
        await self._fresh.close()

    async def connect_ahead(self) -> None:
        with suppress(ServiceError, TimeoutError), self._explained():
            async with (
                asyncio.timeout(CONNECT_AHEAD_S),
                self._session.get(
                    self._url("/models"), headers=self._headers, allow_redirects=False
                ) as response,
            ):
                while await response.content.readany():
                    pass

    @asynccontextmanager
    async def _send(self, post: Post, exchange: Exchange, fresh: bool) -> AsyncIterator[Body]:
        content: dict[str, Any] = {"json": post.body} if post.wav is None else {"data": _form(post)}
        url, headers = self._url(post.path), _joined(self._headers, post.headers)
        with self._explained():
            response = await (self._fresh if fresh else self._session).post(
                url, headers=headers, allow_redirects=False, trace_request_ctx=exchange, **content
            )

        async def read() -> bytes:
            with self._explained():
                return await response.content.readany()

        async with response:
            exchange.note_reply(response.status, response.headers)
            body = Body(self, response.headers.get("Content-Type", ""), read, exchange)
            if response.status >= 300:
                raise self.refused(response.status, response.headers, await body.whole())
            yield body

    async def open_socket(
        self, path: str, query: Mapping[str, Any], headers: Mapping[str, str], exchange: Exchange
    ) -> Socket:
        """Opens a WebSocket. `path` is added unless the URL ends in it already."""
        url = self._url("" if self._parts.path.rstrip("/").endswith(path) else path, query)
        start = time.perf_counter()
        with self._explained():
            try:
                socket = await self._session.ws_connect(
                    url,
                    headers=_joined(self._headers, headers),
                    max_msg_size=MAX_MESSAGE_BYTES,
                    timeout=aiohttp.ClientWSTimeout(ws_close=_CLOSE_S),
                )
            except aiohttp.WSServerHandshakeError as error:
                exchange.status = error.status
                detail = error.headers.get("dg-error") if error.headers else json_or_text(error.message)
                detail = detail or "it did not accept a WebSocket"
                raise self.reported(detail, error.status) from None
        exchange.note_connected(start)
        exchange.note_reply(101, compat.handshake_headers(socket))
        return socket

    async def _on_redirect(self, _session: object, _context: object, moved: Any) -> None:
        """A WebSocket's handshake always follows redirects. It must not take us to another server."""
        response: aiohttp.ClientResponse = moved.response
        with suppress(KeyError, ValueError):
            if origin(urljoin(str(response.url), response.headers["Location"])) == origin(str(response.url)):
                return
        response.close()
        raise self.refused(response.status, response.headers, b"")

    def _url(self, path: str, query: Mapping[str, Any] | None = None) -> str:
        added = {k: str(v).lower() if isinstance(v, bool) else v for k, v in (query or {}).items()}
        own = parse_qsl(self._parts.query, keep_blank_values=True)
        return self._parts._replace(
            scheme="https" if self._secure else "http",
            netloc=self._parts.netloc.rpartition("@")[2],
            path=self._parts.path.rstrip("/") + path if path else self._parts.path,
            query=urlencode([*own, *((k, v) for k, v in added.items() if k not in dict(own))], doseq=True),
        ).geturl()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError) as error:
            raise self.unreachable(error) from None
        except (aiohttp.ClientResponseError, HttpProcessingError) as error:
            raise self.malformed(error.message) from None
        except (aiohttp.ClientError, ConnectionError) as error:
            raise self.cut_short(error) from None


async def receive(socket: Socket, name: str) -> str | bytes:
    """The next message. A closed socket is a failure."""
    message = await socket.receive()
    if message.type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
        data: str | bytes = message.data
        return data
    if getattr(message.data, "code", None) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
        raise ServiceError(TOO_LARGE)
    reason = f": {secrets.brief(message.extra)}" if message.extra else ""
    raise ServiceError(f"{name} closed the connection (code {socket.close_code}{reason})", "dropped")


def _joined(ours: Mapping[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
    replaced = {name.lower() for name in theirs}
    return {name: value for name, value in ours.items() if name.lower() not in replaced} | dict(theirs)


def _form(post: Post) -> aiohttp.FormData:
    """Lists and tables go in brackets, as the official client sends them."""
    form = aiohttp.FormData()

    def add(name: str, value: Any) -> None:
        if isinstance(value, dict):
            for inner, one in value.items():
                add(f"{name}[{inner}]", one)
        elif isinstance(value, list):
            for one in value:
                add(f"{name}[]", one)
        elif value is not None:
            form.add_field(name, str(value).lower() if isinstance(value, bool) else str(value))

    for name, value in post.body.items():
        add(name, value)
    form.add_field("file", post.wav, filename="speech.wav", content_type="audio/wav")
    return form


async def _on_answered(_session: object, _context: object, ended: aiohttp.TraceRequestEndParams) -> None:
    """aiohttp would throw away the body that says why a WebSocket was refused."""
    response = ended.response
    if "Upgrade" in ended.headers and response.status >= 400 and "json" in response.content_type:
        async with response:
            said = (await response.content.readany()).decode(errors="replace")
        raise aiohttp.WSServerHandshakeError(response.request_info, (), status=response.status, message=said)


async def _on_connecting(_session: object, context: SimpleNamespace, _details: object) -> None:
    context.start = time.perf_counter()


async def _on_connected(_session: object, context: SimpleNamespace, _details: object) -> None:
    if isinstance(exchange := context.trace_request_ctx, Exchange):
        exchange.note_connected(context.start)
