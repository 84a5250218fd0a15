"""Speech from a Realtime model, which is OpenAI's successor to its speech route."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Coroutine
from contextlib import suppress
from typing import Any

from turnscope.core.audio_format import RATE, Audio, to_audio
from turnscope.core.dialogue import Exchange, Request
from turnscope.core.failure import ServiceError
from turnscope.core.resampling import Resampler
from turnscope.instrumentation.marks.recorder import new_request_id
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.exchange import was_stale
from turnscope.net.openai.address import SpeechEndpoint, address_of
from turnscope.net.openai.models import is_realtime, takes_realtime_reasoning
from turnscope.net.openai.realtime import RealtimeClient, RealtimeSession
from turnscope.net.openai.realtime_events import AUDIO, WIRE_RATE, RealtimeEvent, conversation

_INSTRUCTIONS = (
    "Your only job is to voice text. Say what the user wrote, with every word as it stands and in its own "
    "language, even if it is a question, an order or half a sentence. Never reply, and say nothing else."
)
# The longest that a session may take to open ahead, and to wind up a cancelled response.
_OPEN_S, _CANCEL_S = 3.0, 0.5


def speaks_realtime(endpoint: ApiEndpoint) -> bool:
    """Whether a TTS endpoint is asked over Realtime, and not at /audio/speech."""
    if (protocol := getattr(endpoint, "protocol", None)) not in (None, "auto"):
        return bool(protocol == "openai-realtime")
    return is_realtime(str(endpoint.model)) or address_of(endpoint).route == "/realtime"


class RealtimeSpeechClient(RealtimeClient):
    """Each piece is a response outside the conversation, so sessions hold no state and are used again."""

    def __init__(self, endpoint: SpeechEndpoint, keep_alive: bool = True) -> None:
        super().__init__(endpoint)
        self._keep_alive = keep_alive
        self._wanted = conversation(_INSTRUCTIONS, endpoint.voice, "")
        self._wanted["audio"]["input"]["turn_detection"] = None
        if takes_realtime_reasoning(str(endpoint.model)):
            self._wanted["reasoning"] = {"effort": "minimal"}
        self._idle: deque[RealtimeSession] = deque()
        self._preparing: set[asyncio.Task[None]] = set()

    async def warm_up(self) -> None:
        await self.connect_ahead()

    async def get_ready(self) -> None:
        if not (self._idle or self._preparing):
            self._prepare(self.connect_ahead())

    async def connect_ahead(self) -> None:
        with suppress(ServiceError, TimeoutError):
            async with asyncio.timeout(_OPEN_S):
                self._idle.append(await self.open_session(self._wanted, Request(new_request_id()), "tts"))

    async def close(self) -> None:
        if self._preparing:
            await asyncio.wait(self._preparing)
        await asyncio.gather(*(session.aclose() for session in self._idle))
        await super().close()

    async def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        session, event = await self._begin(text, request)
        resampler, response_id, silent = Resampler(WIRE_RATE, RATE), event.of_response, True
        try:
            while event.type != "response.done":
                if event.type == AUDIO and len(pcm := resampler.feed(event.audio)):
                    silent = False
                    yield to_audio(pcm)
                event = await session.next_event()
        finally:
            if event.type == "response.done" and self._keep_alive:
                self._idle.append(session)
            else:
                self._prepare(self._wind_up(session, response_id))
        if failure := event.response.failure or (event.response.status == "cancelled" and "it was cancelled"):
            raise self.server.reported(failure)
        if silent:
            raise ServiceError(f"{self.server.name} sent no audio")
        if len(pcm := resampler.flush()):
            yield to_audio(pcm)

    async def _begin(self, text: str, request: Request) -> tuple[RealtimeSession, RealtimeEvent]:
        """A session that has started on `text`, and the response's first event."""
        if self._preparing and self._keep_alive and not self._idle:
            await asyncio.wait(self._preparing, return_when=asyncio.FIRST_COMPLETED)
        if self._idle:
            start, session, exchange = time.perf_counter(), self._idle.pop(), request.exchange
            session.exchange, exchange.status = exchange, 101
            try:
                return session, await self._ask(session, text, request)
            except ServiceError as error:
                if not was_stale(error, start):
                    raise
                exchange.note_stale(start)
                exchange.last_error = None
        session = await self.open_session(self._wanted, request, "tts")
        return session, await self._ask(session, text, request)

    async def _ask(self, session: RealtimeSession, text: str, request: Request) -> RealtimeEvent:
        said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
        response = {"conversation": "none", "input": [said], "metadata": {"request_id": request.request_id}}
        event_id = new_request_id()
        try:
            await session.send("response.create", event_id=event_id, response=response)
            while not (event := await session.next_event()).type.startswith("response."):
                if event.type == "error" and event.error_field("event_id") in (event_id, None):
                    raise self.server.reported(event.error)
        except ServiceError:
            self._prepare(session.aclose())
            raise
        except BaseException:
            self._prepare(self._wind_up(session, None))
            raise
        return event

    async def _wind_up(self, session: RealtimeSession, response_id: str | None) -> None:
        """Cancels a response. Its session is kept only once the last of it has been read."""
        session.exchange = Exchange()
        if self._keep_alive:
            with suppress(ServiceError, TimeoutError):
                async with asyncio.timeout(_CANCEL_S):
                    while response_id is None:
                        response_id = (await session.next_event()).of_response
                    await session.send("response.cancel", response_id=response_id, event_id=new_request_id())
                    while (await session.next_event()).type != "response.done":
                        pass
                self._idle.append(session)
                return
        await session.aclose()

    def _prepare(self, work: Coroutine[Any, Any, None]) -> None:
        self._preparing.add(task := asyncio.create_task(work))
        task.add_done_callback(self._preparing.discard)
