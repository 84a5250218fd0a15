"""A WebSocket that goes on reading while it answers."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from aiohttp import WSMsgType, web

from turnscope.core.errors import InputError
from turnscope.server.protocol import Json, json_object
from turnscope.server.services import Services

Work = Coroutine[Any, Any, None]
# OpenAI's limit for one event of audio.
_MAX_MESSAGE = 15 * 2**20


class Session(ABC):
    """One connection in one protocol. To refuse the handshake, a constructor raises."""

    def __init__(self, services: Services, request: web.Request) -> None:
        self.services, self.request = services, request
        # Compression would add its own time to the delays that were set.
        self.socket = web.WebSocketResponse(compress=False, max_msg_size=_MAX_MESSAGE)
        self._tasks: set[asyncio.Task[None]] = set()
        self._lanes: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def serve(self) -> web.StreamResponse:
        await self.socket.prepare(self.request)
        try:
            await self._reporting(self.on_open())
            async for message in self.socket:
                if message.type is WSMsgType.TEXT:
                    await self._reporting(self.on_text(message.data))
                elif message.type is WSMsgType.BINARY:
                    await self._reporting(self.on_bytes(message.data))
        finally:
            self.cancel_work()
        return self.socket

    async def on_open(self) -> None:  # noqa: B027
        """Sends whatever the protocol begins with."""

    async def on_text(self, text: str) -> None:
        await self.on_message(json_object(text))

    async def on_bytes(self, data: bytes) -> None:
        raise InputError("This route takes no binary messages. Send JSON as text.")

    @abstractmethod
    async def on_message(self, message: Json) -> None: ...

    @abstractmethod
    async def report(self, error: Exception) -> None:
        """Tells the client of a bad message or of a service's failure, as the vendor would."""

    async def send(self, kind: str, /, **fields: Any) -> None:
        await self.socket.send_json({"type": kind, **fields})

    def start(self, work: Work, in_order: bool = False, lane: str = "") -> asyncio.Task[None]:
        """Runs `work` meanwhile. Work that is `in_order` waits for the earlier such work in its lane."""
        task = asyncio.create_task(self._in_order(work, lane) if in_order else self._reporting(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # It may be cancelled before it begins.
        task.add_done_callback(lambda _: work.close())
        return task

    def cancel_work(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _in_order(self, work: Work, lane: str) -> None:
        async with self._lanes[lane]:
            await self._reporting(work)

    async def _reporting(self, work: Work) -> None:
        with suppress(ConnectionError):
            try:
                await work
            except ConnectionError:
                raise
            except Exception as error:
                await self.report(error)
