"""OpenAI's own client, held to our rules: no retries, no redirects, and only the keys that we chose.

Streams are read by httpx2's event source. The client's own parser fails on some that are legal, such as one
with a keep-alive after an `id:` line, and has no limit on an event's size.
"""

import asyncio
import functools
import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from operator import attrgetter
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai

from turnscope.core.dialogue import Exchange
from turnscope.core.failure import ServiceError
from turnscope.net.exchange import (
    CONNECT_AHEAD_S,
    Body,
    HttpClient,
    Post,
)
from turnscope.net.failures import Peer
from turnscope.net.network import is_secure, trusted_certificates
from turnscope.net.openai.address import ACCOUNT_HEADERS, HTTP_ROUTES, Address, custom_headers

# The client's own options, which a parameter of the same name must not set.
_OPTIONS = frozenset(("timeout", "extra_headers", "extra_query", "extra_body", "file"))


class OfficialClient(HttpClient):
    def __init__(self, address: Address, model: str | None, keep_alive: bool = True) -> None:
        super().__init__(address.url, model)
        # Left alone, the client would send the environment's key, account and headers to any server.
        ambient = ("Authorization", *ACCOUNT_HEADERS, *custom_headers())
        self._headers: dict[str, str | openai.Omit] = {name.lower(): openai.omit for name in ambient}
        # A compressor holds a stream back until it has a block.
        self._headers |= {"accept-encoding": "identity", **address.headers}
        self._fresh = self._client_for(address.url, keep_alive=False)
        self._client = self._client_for(address.url, keep_alive=True) if keep_alive else self._fresh

    def _client_for(self, url: str, keep_alive: bool) -> openai.AsyncOpenAI:
        parts, secure = urlsplit(url), is_secure(url)
        proxy_certificates = trusted_certificates() if is_secure(self.proxy or "") else None
        return openai.AsyncOpenAI(
            api_key="sent as a header",
            base_url=f"http{'s' if secure else ''}://{parts.netloc.rpartition('@')[2]}{parts.path}",
            default_query=dict(parse_qsl(parts.query, keep_blank_values=True)),
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAsyncHttpx2Client(
                verify=trusted_certificates() if secure else True,
                proxy=self.proxy and httpx2.Proxy(self.proxy, ssl_context=proxy_certificates),
                trust_env=False,
                follow_redirects=False,
                limits=httpx2.Limits(
                    max_connections=None,
                    max_keepalive_connections=None if keep_alive else 0,
                    keepalive_expiry=None,
                ),
                event_hooks={"request": [_time_connection]},
            ),
        )

    async def rehearse(self) -> None:
        """Runs each route with no network. The client's first use of one costs tens of milliseconds."""
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200))
        async with self._client.with_options(http_client=httpx2.AsyncClient(transport=transport)) as client:
            for path in HTTP_ROUTES:
                body = {"messages": [{"role": "user", "content": ""}], "input": "", "tools": []}
                async with self._request(client, Post(path, {}, body, b"" if "transcr" in path else None)):
                    pass

    async def close(self) -> None:
        await self._client.close()
        await self._fresh.close()

    async def connect_ahead(self) -> None:
        with suppress(ServiceError, TimeoutError), _explained(self, Exchange()):
            async with (
                asyncio.timeout(CONNECT_AHEAD_S),
                self._client.models.with_streaming_response.list(extra_headers=self._headers) as response,
            ):
                async for _ in response.iter_bytes():
                    pass

    @asynccontextmanager
    async def _send(self, post: Post, exchange: Exchange, fresh: bool) -> AsyncIterator[Body]:
        async with AsyncExitStack() as closing:
            request = self._request(self._fresh if fresh else self._client, post)
            with _explained(self, exchange):
                response = await closing.enter_async_context(request)
            exchange.connect_ms = response.http_request.extensions["trace"].connect_ms
            exchange.note_reply(response.status_code, response.headers)
            blocks = response.iter_bytes()

            async def read() -> bytes:
                with _explained(self, exchange):
                    return await anext(blocks, b"")

            yield Body(self, response.headers.get("Content-Type", ""), read, exchange)

    def _request(self, client: openai.AsyncOpenAI, post: Post) -> Any:
        """Only what the client has no name for, such as a compatible server's own field, is `extra_body`."""
        create = attrgetter(post.path[1:].replace("/", "."))(client).with_streaming_response.create
        required, optional = _arguments_of(inspect.unwrap(create))
        named = {name: value for name, value in post.body.items() if name in required | optional}
        return create(
            **dict.fromkeys(required, openai.omit) | named,
            **({} if post.wav is None else {"file": ("speech.wav", post.wav, "audio/wav")}),
            extra_body={name: value for name, value in post.body.items() if name not in named},
            extra_headers=self._headers | {name.lower(): value for name, value in post.headers.items()},
        )


@functools.cache
def _arguments_of(create: Callable[..., Any]) -> tuple[set[str], set[str]]:
    """A route's required arguments, and its optional ones."""
    found = {name: one for name, one in inspect.signature(create).parameters.items() if name not in _OPTIONS}
    keywords = {name for name, one in found.items() if one.kind is one.KEYWORD_ONLY}
    required = {name for name in keywords if found[name].default is inspect.Parameter.empty}
    return required, keywords - required


class _ConnectionTimer:
    """Takes httpcore's trace of one request. `connect_ms` stays None on a connection that was open."""

    connect_ms: float | None = None
    _start: float | None = None

    async def __call__(self, event: str, _details: Mapping[str, Any]) -> None:
        if event.endswith("connect_tcp.started"):
            self._start = time.perf_counter()
        elif self._start and event.endswith("send_request_headers.started"):
            self.connect_ms = round((time.perf_counter() - self._start) * 1000, 2)


async def _time_connection(request: httpx2.Request) -> None:
    request.extensions["trace"] = _ConnectionTimer()


@contextmanager
def _explained(server: Peer, exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except openai.APIStatusError as error:
        exchange.note_reply(error.status_code, error.response.headers)
        raise server.refused(error.status_code, error.response.headers, error.response.content) from None
    except (openai.APIConnectionError, httpx2.RequestError) as error:
        exchange.connect_ms = error.request.extensions["trace"].connect_ms
        cause = error if isinstance(error, httpx2.RequestError) else error.__cause__
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            raise server.unreachable(cause) from None
        raise server.cut_short(cause) from None
    except OSError as error:
        raise server.cut_short(error) from None
