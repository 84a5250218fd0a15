"""OpenAI's own client, held to our rules: no retries, no redirects, and only the credentials that we chose.

It builds each request, and aiohttp carries it, since the default transport adds a millisecond or more to the
first token. Replies are read as bytes: the client's parser takes a stream that just stops for a whole one,
and fails on some that are legal.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from contextvars import ContextVar
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai
from openai.resources.realtime.realtime import AsyncRealtimeConnection
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import WebSocketException

from turnscope.core.failure import ServiceError
from turnscope.net.exchange import CONNECT_AHEAD_S, Body, Exchange, HttpClient, Post
from turnscope.net.http import Server
from turnscope.net.network import is_secure, trusted_certificates
from turnscope.net.server_sent_events import MAX_MESSAGE_BYTES
from turnscope.pipeline.providers.openai.address import ACCOUNT_HEADERS, HTTP_ROUTES, Address, custom_headers

_CLOSE_S = 0.5
# These belong to a connection, and so to aiohttp.
_CONNECTION_HEADERS = ("host", "connection", "accept-encoding", "content-length")
# The transport is given only the HTTP request, so this is how it finds the exchange, and if it is `fresh`.
_sending: ContextVar[tuple[Exchange, bool]] = ContextVar("sending")


class _BodyStream(httpx2.AsyncByteStream):
    def __init__(self, body: Body, closing: AsyncExitStack) -> None:
        self._body = body
        self._closing = closing

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while block := await self._body.some():
            yield block

    async def aclose(self) -> None:
        await self._closing.aclose()


class _AiohttpTransport(httpx2.AsyncBaseTransport):
    def __init__(self, server: Server) -> None:
        self._server = server

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        (exchange, fresh), closing = _sending.get(), AsyncExitStack()
        headers = {name: one for name, one in request.headers.items() if name not in _CONNECTION_HEADERS}
        data = await request.aread() or None
        body = await closing.enter_async_context(
            self._server.request(request.method, str(request.url), headers, exchange, fresh, data=data)
        )
        stream = _BodyStream(body, closing)
        return httpx2.Response(exchange.status or 200, stream=stream, extensions={"body": body})

    async def aclose(self) -> None:
        await self._server.close()


class _SocketConnection(ClientConnection):
    """websockets logs a traceback if TLS fails inside a proxy's tunnel, before the connection is made."""

    made = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.made = True
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.made:
            super().connection_lost(exc)


class OfficialClient(HttpClient):
    """Make it inside a running loop."""

    def __init__(self, address: Address, model: str | None, keep_alive: bool = True) -> None:
        super().__init__(address.url, model)
        self._address = address
        # Left alone, the client would send the environment's key, account and headers to any server.
        ambient = ("Authorization", *ACCOUNT_HEADERS, *custom_headers())
        self._headers: dict[str, str | openai.Omit] = {name.lower(): openai.omit for name in ambient}
        self._headers |= address.headers
        parts = urlsplit(address.url)
        self._certificates = trusted_certificates() if is_secure(address.url) else None
        transport = _AiohttpTransport(Server(address.url, None, keep_alive, model=model))
        self._client = openai.AsyncOpenAI(
            api_key="sent as a header",
            base_url=f"http{'s' if self._certificates else ''}://{parts.netloc.rpartition('@')[2]}{parts.path}",
            default_query=dict(parse_qsl(parts.query, keep_blank_values=True)),
            max_retries=0,
            timeout=None,
            http_client=httpx2.AsyncClient(transport=transport, trust_env=False),
        )

    async def rehearse(self) -> None:
        """Runs each route with no network. The client's first use of one costs tens of milliseconds."""
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200))
        async with self._client.with_options(http_client=httpx2.AsyncClient(transport=transport)) as client:
            for path in HTTP_ROUTES:
                async with _request(client, Post(path, {}, {"model": ""}, b"RIFF"), self._headers):
                    pass

    async def close(self) -> None:
        await self._client.close()

    async def connect_ahead(self) -> None:
        with suppress(ServiceError, TimeoutError), _noting(Exchange(), False):
            async with (
                asyncio.timeout(CONNECT_AHEAD_S),
                self._client.models.with_streaming_response.list(extra_headers=self._headers) as response,
            ):
                async for _ in response.iter_bytes():
                    pass

    @asynccontextmanager
    async def _send(self, post: Post, exchange: Exchange, fresh: bool) -> AsyncIterator[Body]:
        async with AsyncExitStack() as closing:
            with _noting(exchange, fresh):
                request = _request(self._client, post, self._with(post.headers))
                response = await closing.enter_async_context(request)
            yield response.http_response.extensions["body"]

    async def open_socket(
        self, query: Mapping[str, str], headers: Mapping[str, str], exchange: Exchange
    ) -> AsyncRealtimeConnection:
        """A Realtime connection, which the caller must close. It never reconnects."""
        client, sockets = self._client, []
        query = {name: value for name, value in query.items() if name not in client.default_query}
        base, found, deployment = str(client.base_url).partition("/deployments/")
        if self._address.dated_azure:
            # Azure's dated Realtime route is beside the deployments, and names one in its query.
            client = client.with_options(base_url=base)
            model = query.pop("model", str(self._model))
            if "deployment" not in client.default_query:
                query["deployment"] = deployment.strip("/") if found else model

        def create_connection(*arguments: Any, **options: Any) -> ClientConnection:
            sockets.append(_SocketConnection(*arguments, **options))
            return sockets[-1]

        # The client passes these on to websockets, though its type lists only some.
        options: Any = {
            "max_size": MAX_MESSAGE_BYTES,
            "compression": None,
            "proxy": self.proxy,
            "open_timeout": None,
            "ping_timeout": None,
            "close_timeout": _CLOSE_S,
            "create_connection": create_connection,
        } | ({"ssl": self._certificates} if self._certificates else {})
        start = time.perf_counter()
        try:
            connection = await client.realtime.connect(
                extra_query=query, extra_headers=self._with(headers), websocket_connection_options=options
            ).enter()
        except (OSError, EOFError, WebSocketException) as error:
            # A redirect to another server ends here too, since the client will not follow one.
            if not (sockets and sockets[-1].made):
                raise self.unreachable(error) from None
            if (response := sockets[-1].response) is None or response.status_code == 101:
                raise self.cut_short(error) from None
            exchange.status = response.status_code
            told = {name.lower(): value for name, value in response.headers.raw_items()}
            body = bytes(response.body or b"it did not accept a WebSocket")
            raise self.refused(response.status_code, told, body) from None
        exchange.note_connected(start)
        exchange.note_reply(101, dict(cast(Any, sockets[-1].response).headers.raw_items()))
        return connection

    def _with(self, headers: Mapping[str, str]) -> dict[str, str | openai.Omit]:
        return self._headers | {name.lower(): value for name, value in headers.items()}


def _request(
    client: openai.AsyncOpenAI, post: Post, headers: Mapping[str, str | openai.Omit]
) -> AbstractAsyncContextManager[openai.AsyncAPIResponse[Any]]:
    """The body goes as `extra_body`: the client would walk typed messages again on each turn."""
    given: dict[str, Any] = {"model": post.body["model"], "extra_body": post.body, "extra_headers": headers}
    if post.path == "/chat/completions":
        return client.chat.completions.with_streaming_response.create(messages=[], **given)
    if post.path == "/responses":
        return client.responses.with_streaming_response.create(**given)
    if post.path == "/audio/speech":
        return client.audio.speech.with_streaming_response.create(input="", voice="", **given)
    file = ("speech.wav", post.wav or b"", "audio/wav")
    return client.audio.transcriptions.with_streaming_response.create(file=file, **given)


@contextmanager
def _noting(exchange: Exchange, fresh: bool) -> Iterator[None]:
    token = _sending.set((exchange, fresh))
    try:
        yield
    finally:
        _sending.reset(token)
