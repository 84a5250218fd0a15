"""What every protocol asks of the stack."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from turnscope.core.audio_format import RATE, Audio, to_pcm
from turnscope.core.dialogue import Message, ReplyItem, Request, Token, ToolCall
from turnscope.core.errors import InputError
from turnscope.core.failure import ServiceError
from turnscope.core.resampling import Resampler
from turnscope.pipeline.model_scheduler import PreemptedError
from turnscope.pipeline.providers.deadlines import with_deadline
from turnscope.pipeline.providers.interfaces import LlmProvider
from turnscope.pipeline.providers.tools import check_calls, run_tool
from turnscope.pipeline.stack import Stack
from turnscope.pipeline.text.spoken_form import spoken_form

DEFAULT_MAX_TOKENS = 256
# Speech goes out in blocks of 200 ms at most, so that its start does not wait for the rest to be coded.
_BLOCK = RATE // 5


class Services:
    """The stack, for one request or one socket."""

    def __init__(self, stack: Stack, request_id: str) -> None:
        self._stack = stack
        self.settings = stack.settings
        self.request_id = request_id

    def model(self, service: str) -> str:
        return str(getattr(self.settings.services[service], "model", f"simulated-{service}"))

    def check_language(self, asked: object) -> None:
        """A model that is held to another language would give wrong words, and no sign of it."""
        own = self.settings.stt
        heard = ("multi", "auto", own.language.split("-")[0])
        if (
            asked
            and own.provider != "sim"
            and own.language != "auto"
            and str(asked).split("-")[0] not in heard
        ):
            raise InputError(
                f"This server hears only {own.language}. Start it with another --set stt.language."
            )

    async def transcribe(self, audio: Audio) -> str:
        async with asyncio.timeout(self.settings.stt.timeout_ms / 1000):
            return (await self._stack.stt.transcribe(audio, Request(self.request_id))).text

    async def partial(self, audio: Audio) -> str:
        """The words of speech that is still going on, if the provider gives them."""
        if self.settings.stt.provider == "sim":
            # Asking the provider would use up the delay that was drawn for the final transcript.
            return "(simulated partial transcript)"
        if not (self._stack.stt.gives_partials and self._stack.stt.partial_ms):
            return ""
        try:
            return (await self._stack.stt.transcribe(audio, Request(self.request_id), final=False)).text
        except PreemptedError:
            return ""

    async def reply(
        self, messages: list[Message], request: Request, own_tools: bool = False
    ) -> AsyncGenerator[ReplyItem]:
        """With `own_tools`, any tools in the settings run here, unseen by the client."""
        async with self._stack.llm.for_call() as llm:
            if own_tools and self._stack.tools:
                items = self._with_own_tools(llm, messages, request)
            else:
                items = with_deadline(llm.respond(messages, request), self.settings.llm.timeout_ms)
            async with aclosing(items):
                async for item in items:
                    yield item

    async def speak(self, text: str, rate: int, piece: int = 0) -> AsyncGenerator[bytes]:
        """16-bit mono audio. `piece` counts the sentences of one reply."""
        text = spoken_form(text, self.settings.spoken_language, self.settings.tts.spell_out)
        blocks = self._stack.tts.speak(text, Request(self.request_id, chunk=piece))
        resampler = Resampler(RATE, rate)
        async with aclosing(with_deadline(blocks, self.settings.tts.timeout_ms)) as timed:
            async for block in timed:
                for start in range(0, len(block), _BLOCK):
                    if len(pcm := resampler.feed(to_pcm(block[start : start + _BLOCK]))):
                        yield pcm.tobytes()
        if len(pcm := resampler.flush()):
            yield pcm.tobytes()

    async def _with_own_tools(
        self, llm: LlmProvider, messages: list[Message], request: Request
    ) -> AsyncGenerator[ReplyItem]:
        """The usage is the last round's."""
        tools, settings = self._stack.tools, self.settings
        request = replace(request, tools=[tool.spec for tool in tools.values()])
        while True:
            said, calls = "", []
            async with aclosing(
                with_deadline(llm.respond(messages, request), settings.llm.timeout_ms)
            ) as items:
                async for item in items:
                    if isinstance(item, ToolCall):
                        calls.append(item)
                    elif not (isinstance(item, Token) and item.reasoning):
                        said += item.text if isinstance(item, Token) else ""
                        yield item
            check_calls(calls, tools, request.chunk, settings.llm.max_tool_rounds)
            if not calls:
                return
            if said:
                yield Token(" ")
            answers = await asyncio.gather(*(run_tool(call, tools, settings.tools) for call in calls))
            messages = [*messages, {"role": "assistant", "content": said, "tool_calls": calls}]
            for call, (ending, result) in zip(calls, answers, strict=True):
                if ending.failure:
                    raise ServiceError(ending.failure.message, ending.failure.kind)
                messages.append({"role": "tool", "content": result, "tool_call_id": call.id})
            request = replace(request, chunk=request.chunk + 1)
