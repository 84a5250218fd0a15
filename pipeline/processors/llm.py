"""The LLM processor: a streamed request for each attempt, and another after each round of tool calls."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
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

from turnscope.core.dialogue import Message, Request, TokenUsage, ToolCall
from turnscope.core.unicode import well_formed
from turnscope.instrumentation.marks.kinds import Cancel, LlmEnd, LlmStart, Pause, Release, Resume
from turnscope.pipeline.frames import UNTIMED, tag_of
from turnscope.pipeline.processors.service import ServiceProcessor
from turnscope.pipeline.processors.tool_runner import STILL_RUNNING, ToolRunner
from turnscope.pipeline.providers.interfaces import LlmProvider
from turnscope.pipeline.providers.replies import checked_text
from turnscope.pipeline.stack import Stack
from turnscope.pipeline.turns.actions import PlayPrepared, ReadAhead
from turnscope.pipeline.turns.events import ToolsProgressed


@dataclass
class _Round:
    """What one request gave."""

    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    usage: TokenUsage = field(default_factory=lambda: TokenUsage(None, None))


class LlmProcessor(ServiceProcessor[LlmProvider]):
    def __init__(self, stack: Stack) -> None:
        super().__init__("llm", stack)
        self._stack = stack
        self._tools = ToolRunner(stack.tools, stack.settings, self)
        self._requests: dict[int | None, asyncio.Task[None]] = {}
        self._reading: asyncio.Task[None] | None = None
        # The attempt that may run tools: its turn is decided, and the caller is not speaking over it.
        self._has_floor: int | None = None
        self._floor_given = asyncio.Event()

    async def handle(self, frame: Frame) -> None:
        found = tag_of(frame)
        if isinstance(found.note, Release | Resume):
            self._has_floor = found.attempt
            self._floor_given.set()
        elif isinstance(found.note, Pause | Cancel) and found.attempt == self._has_floor:
            self._has_floor = None
        if isinstance(frame, LLMContextFrame):
            self.abandon(self._reading)
            request = Request(found.request_id or "", found.attempt or 0, tools=self._tools.specs)
            messages = cast(list[Message], frame.context.get_messages())
            await self.send(request, _start_mark(messages, request), LLMFullResponseStartFrame())
            self._requests = {request.attempt: self.spawn(self._respond(messages, request))}
        elif isinstance(found.note, ReadAhead) and self._stack.settings.llm.read_ahead:
            self.abandon(self._reading)
            self._reading = self.spawn(self._read_ahead(found.note.messages))
        elif isinstance(frame, InterruptionFrame | ErrorFrame):
            self.abandon(self._requests.get(found.attempt))

    async def _respond(self, messages: Sequence[Message], request: Request) -> None:
        steps: list[Message] = []
        while True:
            # Once on the fallback, a reply stays with it.
            reply, request = await self._ask_once([*messages, *steps], request)
            if not reply.calls:
                return
            while self._has_floor != request.attempt:
                self._floor_given.clear()
                await self._floor_given.wait()
            await self._call_tools(reply, steps, request)
            request = replace(request, chunk=request.chunk + 1)
            await self.send(request, _start_mark([*messages, *steps], request))

    async def _ask_once(self, messages: Sequence[Message], request: Request) -> tuple[_Round, Request]:
        reply = _Round()

        async def stream_reply(llm: LlmProvider, request: Request, timeout_ms: float) -> None:
            nonlocal reply
            reply = _Round()
            stream = checked_text(llm.respond(messages, request), timeout_ms)
            async with contextlib.aclosing(stream):
                async for item in stream:
                    if isinstance(item, TokenUsage):
                        reply.usage = item
                    elif isinstance(item, ToolCall):
                        reply.calls.append(item)
                    elif item.reasoning:
                        await self.send(request, frame=LLMThoughtTextFrame(well_formed(item.text)))
                    else:
                        reply.text += well_formed(item.text)
                        await self.send(request, frame=LLMTextFrame(well_formed(item.text)))
            self._tools.check(reply.calls, request.chunk)

        ending, request = await self.ask(request, stream_reply)
        end = LlmEnd(at_ms=UNTIMED, status=ending.status, failure=ending.failure, **asdict(reply.usage))
        if ending.status != "ok":
            reply.calls = []
        if reply.calls:
            await self.send(request, end.replace(tool_calls=len(reply.calls)))
        else:
            await self.send(request, end, LLMFullResponseEndFrame())
        return reply, request

    async def _call_tools(self, reply: _Round, steps: list[Message], request: Request) -> None:
        """Adds the calls and their results to `steps`, and keeps the history up to date with them."""

        async def report() -> None:
            await self.send(request, ToolsProgressed(request.attempt, list(steps)), upstream=True)

        async def keep_result(index: int, result: asyncio.Task[str]) -> None:
            steps[index] = {**steps[index], "content": await result}
            await report()

        earlier = sum(step["role"] == "tool" for step in steps)
        steps.append({"role": "assistant", "content": reply.text.strip(), "tool_calls": reply.calls})
        first = len(steps)
        steps += [{"role": "tool", "content": STILL_RUNNING, "tool_call_id": call.id} for call in reply.calls]
        await report()
        keeping = [
            self.spawn(keep_result(first + index, await self._tools.start(call, request, earlier + index)))
            for index, call in enumerate(reply.calls)
        ]
        fillers = [filler for call in reply.calls if (filler := self._stack.settings.tools[call.name].filler)]
        if fillers and not any(step["content"] for step in steps if step["role"] == "assistant"):
            await self.send(
                request, PlayPrepared(request.attempt, request.request_id, fillers[0], filler=True)
            )
        # Unlike `gather`, this leaves them running if the reply is cancelled.
        await asyncio.wait(keeping)

    async def _read_ahead(self, messages: Sequence[Message]) -> None:
        # Only ever a head start: the request itself does whatever is left, and reports any fault.
        with contextlib.suppress(Exception):
            await self._primary.read_ahead(messages)


def _start_mark(messages: Sequence[Message], request: Request) -> LlmStart:
    start = LlmStart(at_ms=UNTIMED, characters=sum(len(message["content"]) for message in messages))
    return start.replace(fallback=True) if request.fallback else start
