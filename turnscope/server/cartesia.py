"""Cartesia's socket for speech, at /tts/websocket."""

import asyncio
import itertools
from contextlib import aclosing
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, Field

from turnscope.core.errors import InputError
from turnscope.server.protocol import Json, explain, new_id, shaped
from turnscope.server.services import Services
from turnscope.server.session import Session
from turnscope.server.utterance import Flushed, Utterance
from turnscope.server.wire_audio import SampleRate, WireAudio, to_base64


class _Addressed(BaseModel):
    context_id: str = Field(default_factory=lambda: new_id("context"))
    cancel: bool = False


class _OutputFormat(BaseModel):
    container: Literal["raw"]
    encoding: str
    sample_rate: SampleRate


class _Generation(BaseModel):
    model_id: str
    transcript: str
    voice: dict[str, Any] | str
    output_format: _OutputFormat
    continues: bool = Field(False, alias="continue")
    flush: bool = False
    add_timestamps: bool = False
    max_buffer_delay_ms: int = Field(3000, ge=0, le=5000)


class Sonic(Session):
    """Each context is one utterance, and several may be spoken at once."""

    def __init__(self, services: Services, request: web.Request) -> None:
        super().__init__(services, request)
        if "Cartesia-Version" not in request.headers and "cartesia_version" not in request.query:
            raise InputError("Give a Cartesia-Version header, or cartesia_version in the query.")
        self._contexts: dict[str, tuple[Utterance, asyncio.Task[None]]] = {}

    async def on_message(self, message: Json) -> None:
        addressed = shaped(_Addressed, message)
        context = addressed.context_id
        if addressed.cancel:
            if context in self._contexts:
                self._contexts.pop(context)[1].cancel()
            return
        try:
            self._generate(context, shaped(_Generation, message))
        except InputError as error:
            await self.report(error, context)

    async def report(self, error: Exception, context: str | None = None) -> None:
        status, message = explain(error)
        await self.send("error", context_id=context, status_code=status, done=True, error=message)

    def _generate(self, context: str, asked: _Generation) -> None:
        if context not in self._contexts:
            wire = WireAudio(asked.output_format.encoding, asked.output_format.sample_rate)
            utterance = Utterance(self.services, wire)
            self._contexts[context] = (
                utterance,
                self.start(self._speak(context, utterance, asked.add_timestamps)),
            )
        utterance, _ = self._contexts[context]
        utterance.add(asked.transcript, at_once=asked.max_buffer_delay_ms == 0)
        if asked.flush:
            utterance.flush()
        if not asked.continues:
            utterance.end()

    async def _speak(self, context: str, utterance: Utterance, with_times: bool) -> None:
        more, flushes = {"context_id": context, "status_code": 206, "done": False}, itertools.count(1)
        try:
            async with aclosing(utterance.spoken()) as parts:
                async for part in parts:
                    if isinstance(part, bytes):
                        await self.send("chunk", data=to_base64(part), step_time=0, **more)
                    elif isinstance(part, Flushed):
                        await self.send("flush_done", flush_done=True, flush_id=next(flushes), **more)
                    elif with_times:
                        times = {name: [word[name] for word in part] for name in ("start", "end")}
                        times["words"] = [word["word"] for word in part]
                        await self.send("timestamps", word_timestamps=times, **more)
        except Exception as error:
            # The context is kept, so that the rest of its text is not spoken as if it were a whole reply.
            await self.report(error, context)
        else:
            del self._contexts[context]
            await self.send("done", context_id=context, status_code=200, done=True)
