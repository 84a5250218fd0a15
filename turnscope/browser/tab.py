"""The socket to one tab: audio both ways, and what the page is told."""

import asyncio
import math
import struct
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import WSMsgType, web

from turnscope.core.errors import InputError
from turnscope.core.json_values import parse_json
from turnscope.core.resampling import checked_rate
from turnscope.core.secrets import brief
from turnscope.pipeline.transports.sound_card import next_within

# A packet is a header, then 16-bit samples at the browser's rate. worklet.js has the other end.
# Up: the first frame, the longest round trip since the last packet and the sound that came too late to
# play, all in frames, and then the input's and the output's delay in ms.
UP = struct.Struct("<dffff")
# Down: the frame to play it at, and the frame that the browser had reached when it last asked.
DOWN = struct.Struct("<dd")
_LOST_AFTER_S = 3.0
_LOST = "The browser stopped sending audio. Keep its tab open and the computer awake."
# No browser skips or delays this much audio.
_MAX_SKIP_S, _MAX_DELAY_MS = 10, 5000


class Tab:
    def __init__(self, socket: web.WebSocketResponse) -> None:
        # Zero until its microphone is open.
        self.rate = 0
        # The settings that it asks for, and which of its devices do not state their delay.
        self.changes: Mapping[str, Any] = {}
        self.unstated: list[str] = []
        self._hung_up = False
        self._socket = socket
        self._packets: asyncio.Queue[tuple[bytes, int] | InputError | None] = asyncio.Queue()

    @property
    def left(self) -> bool:
        """Whether the page went without hanging up."""
        return self._socket.closed and not self._hung_up

    async def greet(self) -> str | None:
        """Waits for the microphone, and gives the reason if the page could not open it."""
        with suppress(TypeError, ValueError, KeyError):
            hello = parse_json(await self._socket.receive_str())
            if hello["type"] == "refused":
                return f"The browser gave no microphone: {brief(hello['reason'])}."
            self.changes = dict(hello.get("changes", {}))
            self.unstated = [one for one in ("microphone", "speaker") if one in hello.get("unstated", ())]
            self.rate = checked_rate(int(hello["rate"]))
        return None

    async def listen(self) -> None:
        reached = 0.0
        try:
            async for message in self._socket:
                if message.type is WSMsgType.BINARY and self._is_packet(message.data, reached):
                    reached = UP.unpack_from(message.data)[0]
                    self._packets.put_nowait((message.data, time.perf_counter_ns()))
                elif message.data == "hang up":
                    self._hung_up = True
                    self._packets.put_nowait(None)
                elif message.data == "microphone lost":
                    self._packets.put_nowait(InputError("The browser lost its microphone."))
                elif message.type is not WSMsgType.ERROR:
                    self._packets.put_nowait(
                        InputError("The page sent something that is not audio. Reload it.")
                    )
        finally:
            self._packets.put_nowait(None)

    def _is_packet(self, data: bytes, reached: float) -> bool:
        if len(data) <= UP.size or len(data) % 2:
            return False
        first, *counts, input_ms, output_ms = UP.unpack_from(data)
        plausible = 0 <= input_ms < _MAX_DELAY_MS and 0 <= output_ms < _MAX_DELAY_MS
        return bool(
            plausible
            and reached <= first < reached + _MAX_SKIP_S * self.rate
            and all(map(math.isfinite, counts))
        )

    async def packets(self) -> AsyncGenerator[tuple[bytes, int]]:
        """Starts the page's audio, and gives each packet with the perf_counter_ns() of its arrival."""
        await self.tell({"type": "ready"})
        begun = False
        while packet := await next_within(self._packets, _LOST_AFTER_S, _LOST):
            if isinstance(packet, InputError):
                raise packet
            begun = True
            yield packet
        if not begun:
            raise InputError("The page ended the call before any audio came. Start it again.")

    async def send(self, packet: bytes) -> None:
        with suppress(ConnectionError):
            await self._socket.send_bytes(packet)

    async def tell(self, message: Mapping[str, Any]) -> None:
        with suppress(ConnectionError):
            await self._socket.send_json(message)

    async def close(self) -> None:
        await self._socket.close()
