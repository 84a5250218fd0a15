"""OpenAI's own client, held to our rules: no retries, no redirects, and only the credentials that we chose.

Replies are read as bytes. The client's parser takes a stream that just stops for a whole one, and fails on
some that are legal.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai
from openai.resources.realtime.realtime import AsyncRealtimeConnection
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import InvalidStatus, WebSocketException

from turnscope.pipeline.providers.exchange import CONNECT_AHEAD_S, Body, Exchange, HttpClient, Post
from turnscope.pipeline.providers.interfaces import ServiceError
from turnscope.pipeline.providers.network import is_secure, proxy_for, trusted_certificates
from turnscope.pipeline.providers.openai.address import ACCOUNT_HEADERS, HTTP_ROUTES, Address, custom_headers
from turnscope.pipeline.providers.server_sent_events import MAX_MESSAGE_BYTES

_CLOSE_S = 0.5
# The client's hooks are given only the HTTP request, so this is how they find its exchange.
_exchange: ContextVar[Exchange] = ContextVar("exchange")


class OfficialClient(HttpClient):
    def __init__(self, address: Address, model: str | None, keep_alive: bool = True) -> None:
        super().__init__(address.url, model)
        self._address = address
        self._proxy = proxy_for(address.url)
        self._certificates = trusted_certificates() if is_secure(address.url) else None
        # Left alone, the client would send the environment's key, account and headers to any server.
        ambient = ("Authorization", *ACCOUNT_HEADERS, *custom_headers())
        self._headers: dict[str, str | openai.Omit] = {name.lower(): openai.omit for name in ambient}
        self._headers |= address.headers
        self._fresh = self._client(max_keepalive_connections=0)
        self._kept = self._client(max_keepalive_connections=None) if keep_alive else self._fresh

    def _client(self, max_keepalive_connections: int | None) -> openai.AsyncOpenAI:
        parts = urlsplit(self._address.url)
        scheme = "https" if self._certificates else "http"
        limits = httpx2.Limits(
            max_connections=None, max_keepalive_connections=max_keepalive_connections, keepalive_expiry=None
        )
        return openai.AsyncOpenAI(
            api_key="sent as a header",
            base_url=f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}",
            default_query=dict(parse_qsl(parts.query, keep_blank_values=True)),
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(
                # False only for an http:// URL, where it saves loading certificates that go unused.
                verify=self._certificates or False,
                proxy=self._proxy,
                trust_env=False,
                follow_redirects=False,
                limits=limits,
                # A compressor holds a stream back until it has a block.
                headers={"Accept-Encoding": "identity"},
                event_hooks={"request": [_time_connecting], "response": [self._on_reply]},
            ),
        )

    async def rehearse(self) -> None:
        """Runs each route with no network. The client's first use of one costs tens of milliseconds."""
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200))
        async with self._kept.with_options(http_client=httpx2.AsyncClient(transport=transport)) as client:
            for path in HTTP_ROUTES:
                async with _request(client, Post(path, {}, {"model": ""}, b"RIFF"), self._headers):
                    pass

    async def close(self) -> None:
        await self._kept.close()
        await self._fresh.close()

    async def connect_ahead(self) -> None:
        with suppress(ServiceError, TimeoutError), self._explained(), _noting(Exchange()):
            async with (
                asyncio.timeout(CONNECT_AHEAD_S),
                self._kept.models.with_streaming_response.list(extra_headers=self._headers) as response,
            ):
                async for _ in response.iter_bytes():
                    pass

    @asynccontextmanager
    async def _send(self, post: Post, exchange: Exchange, fresh: bool) -> AsyncIterator[Body]:
        request = _request(self._fresh if fresh else self._kept, post, self._with(post.headers))
        with self._explained(), _noting(exchange):
            response = await request.__aenter__()
        try:
            yield self._body(response.http_response, exchange)
        finally:
            await response.close()

    async def open_socket(
        self, query: Mapping[str, str], headers: Mapping[str, str], exchange: Exchange
    ) -> AsyncRealtimeConnection:
        """A Realtime connection, which the caller must close. It never reconnects."""
        client, sockets = self._kept, []
        query = {name: value for name, value in query.items() if name not in client.default_query}
        base, found, deployment = str(client.base_url).partition("/deployments/")
        if self._address.dated_azure:
            # Azure's dated Realtime route is beside the deployments, and names one in its query.
            client = client.with_options(base_url=base)
            deployment = deployment.strip("/") if found else query.pop("model", str(self._model))
            query = {"deployment": client.default_query.get("deployment", deployment), **query}  # type: ignore[dict-item]

        def create_connection(*arguments: Any, **options: Any) -> ClientConnection:
            sockets.append(ClientConnection(*arguments, **options))
            return sockets[-1]

        # The client passes these on to websockets, though its type lists only some.
        options: Any = {
            "max_size": MAX_MESSAGE_BYTES,
            "compression": None,
            "proxy": self._proxy,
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
        except InvalidStatus as error:
            status, body = error.response.status_code, bytes(error.response.body or b"")
            exchange.status = status
            told = {name.lower(): value for name, value in error.response.headers.raw_items()}
            raise self.refused(status, told, body or b"it did not accept a WebSocket") from None
        except (OSError, EOFError, WebSocketException) as error:
            raise (self.cut_short(error) if sockets else self.unreachable(error)) from None
        exchange.note_connected(start)
        exchange.note_reply(101, dict(cast(Any, sockets[-1].response).headers.raw_items()))
        return connection

    def _with(self, headers: Mapping[str, str]) -> dict[str, str | openai.Omit]:
        return self._headers | {name.lower(): value for name, value in headers.items()}

    async def _on_reply(self, response: httpx2.Response) -> None:
        """Reads a refusal here, as the client would read one with no limit on its size."""
        exchange = _exchange.get()
        exchange.note_reply(response.status_code, response.headers)
        if response.status_code >= 300:
            body = await self._body(response, exchange).whole()
            raise self.refused(response.status_code, response.headers, body)

    def _body(self, response: httpx2.Response, exchange: Exchange) -> Body:
        blocks = response.aiter_bytes()

        async def read() -> bytes:
            with self._explained():
                return await anext(blocks, b"")

        return Body(response.headers.get("Content-Type", ""), read, exchange)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (openai.APIConnectionError, httpx2.RequestError, OSError) as error:
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
            if isinstance(cause, TimeoutError | httpx2.LocalProtocolError):
                raise
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise self.unreachable(cause) from None
            closed = "disconnected" in str(cause) or "closed connection" in str(cause)
            if isinstance(cause, httpx2.RemoteProtocolError | httpx2.DecodingError) and not closed:
                raise self.malformed(cause) from None
            raise self.cut_short(cause) from None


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
def _noting(exchange: Exchange) -> Iterator[None]:
    token = _exchange.set(exchange)
    try:
        yield
    finally:
        _exchange.reset(token)


async def _time_connecting(request: httpx2.Request) -> None:
    exchange, start = _exchange.get(), time.perf_counter()

    async def trace(step: str, _details: object) -> None:
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            exchange.note_connected(start)

    request.extensions["trace"] = trace
