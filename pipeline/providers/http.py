"""HTTP and WebSocket requests that are never retried, never queued, and explain their failures."""

import asyncio
import base64
import functools
import json
import re
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import aiohttp
import certifi

from turnscope.core import compat, secrets
from turnscope.pipeline.providers.interfaces import Request, ServiceError
from turnscope.pipeline.providers.server_sent_events import MAX_MESSAGE_BYTES, TOO_LARGE

Socket = aiohttp.ClientWebSocketResponse[Any]

_CONNECT_AHEAD_S = 2.0
_CLOSE_S = 0.5
_HANG_UP_S = 0.1
_SERVERS_OWN = re.compile(r"request-?id|timing|processing|latency|(?:-time|-ms|duration)$|^cf-ray$")
_BAD_KEY = re.compile(r"api.?key", re.IGNORECASE)
_BAD_MODEL = re.compile(
    r"model.{0,80}(not.found|not.exist|not.valid|not.supported|invalid|unknown)"
    r"|(invalid|unknown|no such|not a valid|unsupported).model",
    re.IGNORECASE,
)


class AdvisedError(ServiceError):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"{cause} {advice}")
        self.cause = cause


class SetupError(AdvisedError):
    """A refusal that every request would meet: a bad key, model name or address."""


class UnreachableError(AdvisedError):
    pass


@dataclass
class Exchange:
    """What a request met on its way. Times are time.perf_counter() values."""

    # None on a connection that was already open.
    connect_ms: float | None = None
    status: int | None = None
    # The server's own timings and request IDs.
    server: dict[str, Any] = field(default_factory=dict)
    # When the last bytes were read, and how many reads there have been.
    read_at: float = 0.0
    reads: int = 0


class Server:
    """The connections to one server. Make it inside a running loop."""

    def __init__(self, url: str, authorization: str | None, keep_alive: bool = True) -> None:
        self._parts = urlsplit(url)
        self.name = secrets.public_url(url)
        # Whether it hangs up after each response without saying so, as llama-server does after a stream.
        self.hangs_up = False
        self._learning: asyncio.Future[None] | None = None
        secrets.remember_url(url)
        if self._parts.username and not authorization:
            login = unquote(f"{self._parts.username}:{self._parts.password or ''}")
            secrets.remember(token := base64.b64encode(login.encode()).decode())
            authorization = f"Basic {token}"
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_create_start.append(_on_connecting)
        tracing.on_connection_create_end.append(_on_connected)
        # The defaults would queue the 101st request, and drop a connection that is idle for 15 s.
        reuse: dict[str, Any] = {"keepalive_timeout": 3600} if keep_alive else {"force_close": True}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._secure and _trusted(), **reuse),
            # A compressor holds a stream back until it has a block.
            headers={"Accept-Encoding": "identity"}
            | ({"Authorization": authorization} if authorization else {}),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=_proxy_for(str(self._parts.hostname), self._secure),
            trace_configs=[tracing],
        )

    @property
    def _secure(self) -> bool:
        return self._parts.scheme in ("https", "wss")

    async def close(self) -> None:
        await self._session.close()

    async def settled(self) -> None:
        """Waits until it is known whether the server hangs up.

        A request sent straight after the first response could meet a connection that is closing.
        """
        if self._learning:
            await asyncio.shield(self._learning)

    async def connect_ahead(self) -> None:
        """Leave a connection open, without a request that costs or counts."""
        with suppress(aiohttp.ClientError, TimeoutError, OSError):
            async with asyncio.timeout(_CONNECT_AHEAD_S), self._session.get(self._url("/models")) as response:
                while await response.content.readany():
                    pass

    @asynccontextmanager
    async def post(
        self, path: str, headers: Mapping[str, str], exchange: Exchange, **body: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {**headers, "Connection": "close"} if self.hangs_up else headers
        with self._explained():
            async with self._session.post(
                self._url(path), headers=headers, allow_redirects=False, trace_request_ctx=exchange, **body
            ) as response:
                self._note(exchange, response.status, response.headers)
                if response.status >= 300:
                    raise self._refusal(response.status, await read_whole(response, exchange))
                yield response
                if self._learning is None and response.content.at_eof():
                    self._learn_from(response)

    @asynccontextmanager
    async def socket(
        self, path: str, query: Mapping[str, Any], headers: Mapping[str, str], exchange: Exchange
    ) -> AsyncIterator[Socket]:
        """Opens a WebSocket. `path` is added unless the URL ends in it already."""
        url = self._url("" if self._parts.path.rstrip("/").endswith(path) else path, query)
        start = time.perf_counter()
        with self._explained():
            try:
                socket = await self._session.ws_connect(
                    url,
                    headers=headers,
                    max_msg_size=MAX_MESSAGE_BYTES,
                    timeout=aiohttp.ClientWSTimeout(ws_close=_CLOSE_S),
                )
            except aiohttp.WSServerHandshakeError as error:
                exchange.status = error.status
                detail = (error.headers and error.headers.get("dg-error")) or "it did not accept a WebSocket"
                raise self._refusal(error.status, detail.encode()) from None
            exchange.connect_ms = round((time.perf_counter() - start) * 1000, 2)
            self._note(exchange, 101, compat.handshake_headers(socket))
            try:
                yield socket
            finally:
                await socket.close()

    def reported(self, error: Any, status: int | None = None) -> ServiceError:
        """The exception for an error that the server put in a message, whatever its HTTP status."""
        code = error.get("code") if isinstance(error, dict) else None
        text = secrets.brief(_message_of(error) or "no details")
        cause = f"HTTP {status} from {self.name}: {text}." if status else f"{self.name} reported: {text}."
        status = status or (code if isinstance(code, int) else 400)
        if status in (401, 403) or (status == 400 and _BAD_KEY.search(f"{text} {code}")):
            return SetupError(cause, "Check the key, and that api_key_env names its variable.")
        if status in (404, 405) or status < 400 or (status < 429 and _BAD_MODEL.search(f"{text} {code}")):
            return SetupError(cause, "Check the model's name and the URL; a base URL usually ends in /v1.")
        return ServiceError(cause)

    def parsed(self, text: str | bytes) -> dict[str, Any]:
        """One JSON message, unless it reports an error."""
        try:
            message = json.loads(text)
        except ValueError:
            message = None
        if not isinstance(message, dict):
            shown = text.decode(errors="replace") if isinstance(text, bytes) else text
            raise ServiceError(f"bad stream from {self.name}: not a JSON object: {secrets.brief(shown)[:80]}")
        if message.get("error") or message.get("object") == "error":
            raise self.reported(message.get("error") or message)
        return message

    def _learn_from(self, response: aiohttp.ClientResponse) -> None:
        protocol, loop = compat.response_protocol(response), asyncio.get_running_loop()
        learning = self._learning = loop.create_future()

        def look() -> None:
            self.hangs_up = protocol is None or not protocol.is_connected()
            learning.set_result(None)

        loop.call_later(_HANG_UP_S, look)

    def _refusal(self, status: int, body: bytes) -> ServiceError:
        try:
            return self.reported(json.loads(body), status)
        except ValueError:
            return self.reported(body.decode(errors="replace"), status)

    def _url(self, path: str, query: Mapping[str, Any] | None = None) -> str:
        added = {k: str(v).lower() if isinstance(v, bool) else v for k, v in (query or {}).items()}
        own = parse_qsl(self._parts.query, keep_blank_values=True)
        return self._parts._replace(
            scheme="https" if self._secure else "http",
            netloc=self._parts.netloc.rpartition("@")[2],
            path=self._parts.path.rstrip("/") + path if path else self._parts.path,
            query=urlencode([*own, *((k, v) for k, v in added.items() if k not in dict(own))], doseq=True),
        ).geturl()

    def _note(self, exchange: Exchange, status: int, headers: Mapping[str, str]) -> None:
        exchange.status = status
        for name, value in headers.items():
            if _SERVERS_OWN.search(name.lower()):
                exchange.server[name.lower()] = secrets.brief(value)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientConnectorError as error:
            cause = secrets.brief(error.__cause__ or error)
            raise UnreachableError(
                f"the connection to {self.name} failed: {cause}.", "Is the server running?"
            ) from None
        except (aiohttp.ClientError, ConnectionError) as error:
            cause = secrets.brief(error) or type(error).__name__
            raise ServiceError(f"the stream from {self.name} was cut short: {cause}") from None
        except (AttributeError, TypeError, KeyError, IndexError, ValueError) as error:
            cause = f"{type(error).__name__}: {secrets.brief(error)}"
            raise ServiceError(f"bad stream from {self.name}: an unexpected message ({cause})") from None


def trace_headers(request: Request, parent_span_id: str) -> dict[str, str]:
    return {"traceparent": f"00-{request.request_id}-{parent_span_id}-01", "X-Request-Id": request.request_id}


async def read_some(response: aiohttp.ClientResponse, exchange: Exchange) -> bytes:
    if block := await response.content.readany():
        exchange.read_at = time.perf_counter()
        exchange.reads += 1
    return block


async def read_whole(response: aiohttp.ClientResponse, exchange: Exchange, start: bytes = b"") -> bytes:
    body = bytearray(start)
    while block := await read_some(response, exchange):
        body += block
        if len(body) > MAX_MESSAGE_BYTES:
            raise ServiceError(TOO_LARGE)
    return bytes(body)


async def receive(socket: Socket, name: str) -> str | bytes:
    """The next message. A closed socket is a failure."""
    message = await socket.receive()
    if message.type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
        data: str | bytes = message.data
        return data
    if getattr(message.data, "code", None) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
        raise ServiceError(TOO_LARGE)
    reason = f": {secrets.brief(message.extra)}" if message.extra else ""
    raise ServiceError(f"{name} closed the connection (code {socket.close_code}{reason})")


def _message_of(error: Any) -> Any:
    while isinstance(error, dict | list) and error:
        if isinstance(error, list):
            error = error[0]
        elif name := next(
            (n for n in ("error", "message", "err_msg", "description", "detail") if error.get(n)), None
        ):
            error = error[name]
        else:
            break
    return error


@functools.cache
def _trusted() -> ssl.SSLContext:
    """Python on macOS has no certificates of its own."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


def _proxy_for(host: str, secure: bool) -> str | None:
    """The proxy that the environment names for a host.

    aiohttp's `trust_env` would read these for each request, on a thread, and send .netrc's passwords.
    """
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get("https" if secure else "http")


async def _on_connecting(_session: object, context: SimpleNamespace, _details: object) -> None:
    context.start = time.perf_counter()


async def _on_connected(_session: object, context: SimpleNamespace, _details: object) -> None:
    if isinstance(exchange := context.trace_request_ctx, Exchange):
        exchange.connect_ms = round((time.perf_counter() - context.start) * 1000, 2)
