"""A call over a WebSocket, in any framing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from turnscope.caller.connections.base import AgentConnection, AgentEvent, Bookmark, Dial
from turnscope.core.audio_format import Pcm
from turnscope.core.dialogue import Exchange
from turnscope.core.failure import ServiceError
from turnscope.net.http import Server, Socket, receive

Payload = str | bytes


class FramingError(Exception):
    """The agent sent something after which the call cannot go on. The message says what."""


class Framing(ABC):
    """Turns a call's events into messages, and back. No I/O."""

    @abstractmethod
    def opening(self) -> list[Payload]: ...

    @abstractmethod
    def audio(self, pcm: Pcm) -> Payload: ...

    @abstractmethod
    def key(self, key: str) -> Payload: ...

    @abstractmethod
    def read(self, message: Payload) -> Sequence[AgentEvent]: ...

    def played(self, bookmark: Bookmark) -> list[Payload]:
        return []

    def closing(self) -> list[Payload]:
        return []


class WebSocketConnection(AgentConnection):
    def __init__(self, dial: Dial, framing: Framing) -> None:
        self._server = Server(dial.url, dial.authorization)
        self.name = self._server.name
        self._headers = dial.headers
        self._framing = framing
        self._socket: Socket | None = None
        self._closing = AsyncExitStack()
        self._closing.push_async_callback(self._server.close)

    async def open(self) -> None:
        self._socket = await self._server.open_socket("", {}, self._headers, Exchange())
        self._closing.push_async_callback(self._socket.close)
        await self._send(self._framing.opening())

    async def send_audio(self, pcm: Pcm) -> None:
        await self._send([self._framing.audio(pcm)])

    async def press(self, key: str) -> None:
        await self._send([self._framing.key(key)])

    async def played(self, bookmark: Bookmark) -> None:
        await self._send(self._framing.played(bookmark))

    async def receive(self) -> Sequence[AgentEvent]:
        assert self._socket is not None
        message = await receive(self._socket, self.name)
        try:
            return self._framing.read(message)
        except FramingError as error:
            raise ServiceError(f"{self.name} sent {error}") from None

    async def close(self) -> None:
        try:
            await self._send(self._framing.closing())
        finally:
            await self._closing.aclose()

    async def _send(self, payloads: Sequence[Payload]) -> None:
        if (socket := self._socket) is None:
            return
        with suppress(ConnectionError):
            for payload in payloads:
                await (socket.send_str(payload) if isinstance(payload, str) else socket.send_bytes(payload))
