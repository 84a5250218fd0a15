"""A Pipecat LLM service as a responder."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from pipecat.frames import frames
from pipecat.metrics.metrics import LLMTokenUsage, LLMUsageMetricsData

from turnscope.core.dialogue import Message, ReplyItem, Request, Token, TokenUsage, ToolCall
from turnscope.core.failure import ServiceError
from turnscope.net.keys import KeyFilter
from turnscope.net.stop_reasons import cut_tool_call, min_tokens_in, unspoken_reply
from turnscope.pipeline.providers.interfaces import LlmProvider
from turnscope.pipeline.providers.pipecat.service_runner import PipecatServiceAdapter
from turnscope.pipeline.providers.pipecat.tool_calls import ServiceCalls, context_of
from turnscope.pipeline.service_settings import HostedLlmSettings


@dataclass
class _AfterFrame(frames.ControlFrame):
    """It follows the request through the service, so all of the request's frames come before it."""


class PipecatLlm(PipecatServiceAdapter, LlmProvider):
    @cached_property
    def _reasoning(self) -> dict[ToolCall, list[Any]]:
        return {}

    async def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[ReplyItem]:
        """With room for reasoning in the server's limit, the spoken part is held to `max_tokens` here."""
        settings = cast(HostedLlmSettings, self._factory.settings)
        context, asked = context_of(messages, request.tools, self._reasoning), ServiceCalls()
        keys, said, reasoned, ran_out = KeyFilter(self._factory.keys), "", False, False
        limit = settings.max_tokens + settings.reasoning_tokens
        async with self._request(frames.LLMContextFrame(context), _AfterFrame()) as connection:
            service = connection.service
            service.run_function_calls, service.on_stream_event = asked.take, asked.on_anthropic_event
            while not isinstance(frame := await self._next_frame(), _AfterFrame):
                asked.on_frame(frame)
                if isinstance(frame, frames.LLMThoughtTextFrame) and frame.text:
                    reasoned = True
                    yield Token(keys.feed(frame.text), reasoning=True)
                elif isinstance(frame, frames.LLMTextFrame) and frame.text:
                    if settings.reasoning_tokens and min_tokens_in(said) >= settings.max_tokens:
                        await connection.interrupt()
                        return
                    said += frame.text
                    yield Token(keys.feed(frame.text))
                for metric in frame.data if isinstance(frame, frames.MetricsFrame) else ():
                    if isinstance(metric, LLMUsageMetricsData):
                        yield (usage := _usage(metric.value, reasoned))
                        reasoned = reasoned or bool(usage.unseen_tokens)
                        ran_out = metric.value.completion_tokens >= limit
        if connection.error or (settings.provider == "anthropic" and not asked.stop_reason):
            raise connection.error or ServiceError(
                "the stream was cut short: it has no stop reason", "dropped"
            )
        if request.tools and asked.calls:
            self._reasoning[asked.calls[0]] = asked.reasoning
            for call in asked.calls:
                yield call
        elif request.tools and asked.began:
            raise cut_tool_call("it", limit)
        elif not said.strip():
            raise unspoken_reply("it", asked.stop_reason or ("length" if ran_out else None), limit, reasoned)


def _usage(reported: LLMTokenUsage, saw_reasoning: bool) -> TokenUsage:
    """Anthropic and Bedrock leave cached input out of `prompt_tokens`, but not out of the total."""
    cached = (reported.cache_read_input_tokens or 0) + (reported.cache_creation_input_tokens or 0)
    apart = reported.total_tokens - reported.completion_tokens - reported.prompt_tokens
    return TokenUsage(
        reported.prompt_tokens + min(max(apart, 0), cached),
        reported.completion_tokens,
        0 if saw_reasoning else reported.reasoning_tokens or 0,
        reported.cache_read_input_tokens,
    )
