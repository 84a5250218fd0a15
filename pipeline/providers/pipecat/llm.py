"""A Pipecat LLM service as a responder."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any

from pipecat.frames import frames
from pipecat.metrics.metrics import LLMUsageMetricsData
from pipecat.processors.aggregators.llm_context import LLMContext

from turnscope.pipeline.providers.interfaces import (
    LlmProvider,
    Message,
    Request,
    ServiceError,
    Token,
    TokenUsage,
)
from turnscope.pipeline.providers.pipecat.service_runner import PipecatServiceAdapter


@dataclass
class _AfterFrame(frames.ControlFrame):
    """It follows the request through the service, so all of the request's frames come before it."""


class PipecatLlm(PipecatServiceAdapter, LlmProvider):
    async def respond(
        self, messages: Sequence[Message], request: Request
    ) -> AsyncGenerator[Token | TokenUsage]:
        copies: list[Any] = [dict(message) for message in messages]
        async with self._request(frames.LLMContextFrame(LLMContext(copies)), _AfterFrame()) as connection:
            service = connection.service
            if reports_ending := hasattr(service, "saw_ending"):
                service.saw_ending = False
            while not isinstance(frame := await self._next_frame(), _AfterFrame):
                if isinstance(frame, frames.LLMTextFrame | frames.LLMThoughtTextFrame) and frame.text:
                    yield Token(frame.text, reasoning=isinstance(frame, frames.LLMThoughtTextFrame))
                for metric in frame.data if isinstance(frame, frames.MetricsFrame) else ():
                    if isinstance(metric, LLMUsageMetricsData):
                        yield TokenUsage(metric.value.prompt_tokens, metric.value.completion_tokens)
        if connection.error or (reports_ending and not service.saw_ending):
            raise ServiceError(connection.error or "the stream was cut short: it has no stop reason")

    async def read_ahead(self, messages: Sequence[Message]) -> None:
        await self.get_ready()
