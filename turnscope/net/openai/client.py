"""What the clients for OpenAI's routes share."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

from turnscope.core import secrets
from turnscope.core.dialogue import Request
from turnscope.core.notices import notify
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.exchange import Body, HttpClient, Post, span_headers
from turnscope.net.http import Server
from turnscope.net.openai.address import Address, address_of
from turnscope.net.openai.models import end_of

E = TypeVar("E", bound=ApiEndpoint)
# Makes the client that carries requests, from an address, a model's name and whether to keep connections.
Carrier = Callable[[Address, str | None, bool], HttpClient]

# Many servers drop a connection that has been idle for 5 s.
_IDLE_S = 4.0


def bare(address: Address, model: str | None, keep_alive: bool) -> Server:
    return Server(address.url, None, keep_alive, address.headers, model)


class OpenAIClient(Generic[E]):
    def __init__(self, endpoint: E, keep_alive: bool = True, carrier: Carrier = bare) -> None:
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
        self, service: str, path: str, body: Mapping[str, Any], request: Request, wav: bytes | None = None
    ) -> AsyncIterator[Body]:
        self._open_until = 0.0
        async with self.server.post(
            Post(path, span_headers(service, request), body, wav), request.exchange
        ) as reply:
            yield reply
        if request.exchange.stale_ms is None:
            self._open_until = time.monotonic() + _IDLE_S
