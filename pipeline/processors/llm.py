"""The LLM processor: one streamed request for each attempt."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import cast

from pipecat.frames.frames import (
    ErrorFrame,
    Frame,
    InterruptionFrame,
    LLMContextFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    LLMThoughtTextFrame,
)
from pipecat.processors.frame_processor import FrameDirection

from turnscope.core.unicode import well_formed
from turnscope.instrumentation.marks.kinds import LlmEnd, LlmStart
from turnscope.pipeline.frames import UNTIMED, ReadAheadFrame, tag_of
from turnscope.pipeline.processors.service import ServiceProcessor
from turnscope.pipeline.providers.interfaces import LlmProvider, Message, Request, TokenUsage
from turnscope.pipeline.providers.replies import checked_text
from turnscope.pipeline.service_settings import LlmSettings


class LlmProcessor(ServiceProcessor[LlmProvider]):
    def __init__(self, llm: LlmProvider, fallback: LlmProvider | None, settings: LlmSettings) -> None:
        super().__init__("llm", settings, llm, fallback)
        self._settings = settings
        self._requests: dict[int | None, asyncio.Task[None]] = {}
        self._reading: asyncio.Task[None] | None = None

    async def handle(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, LLMContextFrame):
            self.abandon(self._reading)
            request = Request(tag_of(frame).request_id or "", tag_of(frame).attempt or 0)
            messages = cast(list[Message], frame.context.get_messages())
            characters = sum(len(message["content"]) for message in messages)
            await self.push_for(
                request, LLMFullResponseStartFrame(), LlmStart(at_ms=UNTIMED, characters=characters)
            )
            self._requests = {request.attempt: self.spawn(self._respond(messages, request))}
        elif isinstance(frame, ReadAheadFrame) and self._settings.read_ahead:
            self.abandon(self._reading)
            self._reading = self.spawn(self._read_ahead(frame.messages))
        elif isinstance(frame, InterruptionFrame | ErrorFrame):
            self.abandon(self._requests.get(tag_of(frame).attempt))

    async def _respond(self, messages: Sequence[Message], request: Request) -> None:
        usage = TokenUsage(None, None)

        async def stream_reply(llm: LlmProvider, request: Request, timeout_ms: float) -> None:
            nonlocal usage
            usage = TokenUsage(None, None)
            stream = checked_text(llm.respond(messages, request), timeout_ms)
            async with contextlib.aclosing(stream):
                async for item in stream:
                    if isinstance(item, TokenUsage):
                        usage = item
                    else:
                        kind = LLMThoughtTextFrame if item.reasoning else LLMTextFrame
                        await self.push_for(request, kind(well_formed(item.text)))

        ending, _ = await self.ask(request, stream_reply)
        end = LlmEnd(at_ms=UNTIMED, status=ending.status, error=ending.error, **asdict(usage))
        await self.push_for(request, LLMFullResponseEndFrame(), end)

    async def _read_ahead(self, messages: Sequence[Message]) -> None:
        # Only ever a head start: the request itself does whatever is left, and reports any fault.
        with contextlib.suppress(Exception):
            await self._primary.read_ahead(messages)
