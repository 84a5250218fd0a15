"""What the clients for OpenAI's routes share."""

import os
import time

from turnscope.instrumentation.telemetry.spans import operation_key, span_id
from turnscope.pipeline.providers.http import Server, trace_headers
from turnscope.pipeline.providers.interfaces import Request, Service
from turnscope.pipeline.providers.keys import OPENAI, find_key
from turnscope.pipeline.service_settings import Endpoint

# Many servers drop a connection that has been idle for 5 s.
_IDLE_S = 4.0
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class OpenAIClient(Service):
    """The official client adds milliseconds to each request, and far more with a hundred in flight."""

    def __init__(self, endpoint: Endpoint, keep_alive: bool = True) -> None:
        key = find_key(endpoint, OPENAI)
        self.endpoint = endpoint
        self.server = Server(endpoint.base_url or OPENAI.url, key and f"Bearer {key}", keep_alive)
        self.at_openai = OPENAI.hosts(endpoint)
        self._account = {
            header: os.environ[name]
            for header, name in _ACCOUNT_HEADERS.items()
            if self.at_openai and os.environ.get(name)
        }
        self._open_until = 0.0

    async def warm_up(self) -> None:
        await self.get_ready()

    async def get_ready(self) -> None:
        """Cancelling a stream closes its connection, and so does idling."""
        if time.monotonic() > self._open_until:
            self._open_until = time.monotonic() + _IDLE_S
            await self.server.connect_ahead()

    async def close(self) -> None:
        await self.server.close()

    def note_open(self) -> None:
        self._open_until = 0.0 if self.server.hangs_up else time.monotonic() + _IDLE_S

    def headers(self, service: str, request: Request) -> dict[str, str]:
        """The headers of a request that is about to take the connection."""
        self._open_until = 0.0
        key = operation_key(service, request.attempt, request.chunk, request.fallback)
        return self._account | trace_headers(request, span_id(request.request_id, key))
