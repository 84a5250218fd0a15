"""OpenAI's Realtime protocol, by its GA names."""

import base64
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from turnscope.core.audio_format import RATE, Pcm
from turnscope.core.resampling import Resampler
from turnscope.core.tables import merged
from turnscope.pipeline.providers.http import Exchange, Server, Socket, receive
from turnscope.pipeline.providers.interfaces import Request
from turnscope.pipeline.providers.openai.client import OpenAIClient

WIRE_RATE = 24_000
DEFAULT_MODEL = "gpt-realtime-2.1"
_FORMAT = {"type": "audio/pcm", "rate": WIRE_RATE}
# The response ended by itself just as it was cancelled.
_HARMLESS = "response_cancel_not_active"


class RealtimeSession:
    def __init__(self, socket: Socket, server: Server) -> None:
        self._socket = socket
        self.server = server
        self._resampler = Resampler(RATE, WIRE_RATE)

    async def send(self, kind: str, **fields: Any) -> None:
        await self._socket.send_str(json.dumps({"type": kind, **fields}))

    async def send_audio(self, pcm: bytes | Pcm) -> None:
        audio = base64.b64encode(self._resampler.feed(pcm).tobytes()).decode()
        await self.send("input_audio_buffer.append", audio=audio)

    async def next_event(self) -> dict[str, Any]:
        """The server's next event.

        Raises for an event that reports an error, except a transcript's: the model hears the audio.
        """
        while True:
            event: dict[str, Any] = json.loads(await receive(self._socket, self.server.name))
            if event["type"] != "error":
                return event
            if event["error"].get("code") != _HARMLESS:
                raise self.server.reported(event["error"])


class RealtimeClient(OpenAIClient):
    @asynccontextmanager
    async def session(
        self,
        query: dict[str, str],
        wanted: dict[str, Any],
        request: Request,
        exchange: Exchange,
        service: str,
    ) -> AsyncIterator[RealtimeSession]:
        """Entered once the server has taken the session's settings, with the user's parameters over them."""
        async with self.server.socket("/realtime", query, self.headers(service, request), exchange) as socket:
            session = RealtimeSession(socket, self.server)
            await session.send("session.update", session=merged(wanted, self.endpoint.parameters))
            while (await session.next_event())["type"] != "session.updated":
                pass
            yield session

    @property
    def model_query(self) -> dict[str, str]:
        return {"model": self.endpoint.model or DEFAULT_MODEL}


def conversation(instructions: str, voice: str | None, transcription_model: str) -> dict[str, Any]:
    """The server's own turn detection is left on, as deployed agents have it."""
    heard = {"transcription": {"model": transcription_model}} if transcription_model else {}
    return {
        "type": "realtime",
        "instructions": instructions,
        "output_modalities": ["audio"],
        "audio": {
            "input": {"format": _FORMAT, **heard},
            "output": {"format": _FORMAT, **({"voice": voice} if voice else {})},
        },
    }


def transcription(model: str, language: str) -> dict[str, Any]:
    wanted = {"model": model} | ({} if language == "auto" else {"language": language})
    return {"type": "transcription", "audio": {"input": {"format": _FORMAT, "transcription": wanted}}}


def failure_of(response: dict[str, Any]) -> Any:
    """Why a finished response failed, if it did."""
    failed = response.get("status") == "failed"
    return (response.get("status_details") or "the response failed") if failed else None
