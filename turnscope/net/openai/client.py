"""What the clients for OpenAI's routes share."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from turnscope.core import secrets
from turnscope.core.dialogue import Request
from turnscope.core.notices import notify
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.exchange import Body, Exchange, HttpClient, Post, span_headers
from turnscope.net.http import Server
from turnscope.net.openai.address import Address, address_of
from turnscope.net.openai.models import end_of

# Makes the client that carries requests, from an address, a model's name and whether to keep connections.
Carrier = Callable[[Address, str | None, bool], HttpClient]

# Many servers drop a connection that has been idle for 5 s.
_IDLE_S = 4.0
_MAX_UNREMARKED_STALE_MS = 20


def bare(address: Address, model: str | None, keep_alive: bool) -> Server:
    others = {name: value for name, value in address.headers.items() if name != "authorization"}
    return Server(address.url, address.headers.get("authorization"), keep_alive, others, model)


class OpenAIClient:
    def __init__(self, endpoint: ApiEndpoint, keep_alive: bool = True, carrier: Carrier = bare) -> None:
        self.endpoint = endpoint
        self.address = address_of(endpoint)
        self.keys = self.address.keys + secrets.keys_in(endpoint.parameters)
        self.server = carrier(self.address, endpoint.model, keep_alive)
        self._open_until = 0.0
        if self.address.at_openai and (ending := end_of(str(endpoint.model))):
            notify(ending)

    async def warm_up(self) -> None:
        await self.server.rehearse()
        await self.get_ready()

    async def get_ready(self) -> None:
        """Cancelling a stream closes its connection, and so does idling."""
        if time.monotonic() > self._open_until:
            self._open_until = time.monotonic() + _IDLE_S
            await self.connect_ahead()

    async def connect_ahead(self) -> None:
        await self.server.connect_ahead()

    async def close(self) -> None:
        await self.server.close()

    def with_parameters(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """`body` under the user's parameters. A null one removes a field of ours."""
        own = self.endpoint.parameters
        return {
            name: value for name, value in {**body, **own}.items() if value is not None or name not in body
        }

    @asynccontextmanager
    async def post(
        self,
        service: str,
        path: str,
        body: Mapping[str, Any],
        request: Request,
        exchange: Exchange,
        wav: bytes | None = None,
    ) -> AsyncIterator[Body]:
        self._open_until = 0.0
        async with self.server.post(Post(path, span_headers(service, request), body, wav), exchange) as reply:
            # A probe has it in its records.
            if not isinstance(self.server, Server):
                note_stale(self.server.name, request, exchange)
                request.connections_ms.extend(filter(None, [exchange.connect_ms]))
            yield reply
        if exchange.stale_ms is None:
            self._open_until = time.monotonic() + _IDLE_S


def note_stale(server: str, request: Request, exchange: Exchange) -> None:
    if exchange.stale_ms is None:
        return
    notify(f"{server} closes kept connections unannounced. A request that meets one is sent on a new one.")
    if exchange.stale_ms > _MAX_UNREMARKED_STALE_MS:
        request.doubts.append(
            f"{exchange.stale_ms:.0f} ms of the wait went on a kept connection that {server} had closed, "
            "before the request was sent on a new one."
        )
