"""Any OpenAI-compatible chat endpoint."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

import aiohttp

from turnscope.pipeline.providers.http import Exchange, read_some, read_whole
from turnscope.pipeline.providers.interfaces import (
    LlmProvider,
    Message,
    Request,
    ServiceError,
    Token,
    TokenUsage,
)
from turnscope.pipeline.providers.openai.client import OpenAIClient
from turnscope.pipeline.providers.openai.thinking import ThinkingFilter
from turnscope.pipeline.providers.server_sent_events import EventParser
from turnscope.pipeline.service_settings import LlmSettings

# A server that ignores max_tokens must not keep the agent talking for ever.
_MAX_CHARACTERS_PER_TOKEN = 100
_LIMITS = ("max_tokens", "max_completion_tokens")
# The wait for the body to end after [DONE], so that the connection can be used again.
_DRAIN_S = 0.1


class ChatClient(OpenAIClient):
    async def complete(
        self,
        messages: Sequence[Mapping[str, Any]],
        request: Request,
        exchange: Exchange,
        max_tokens: int,
        stream: bool = True,
    ) -> AsyncGenerator[Token | TokenUsage]:
        body: dict[str, Any] = {"model": self.endpoint.model, "messages": messages, "stream": stream}
        if stream:
            body["stream_options"] = {"include_usage": True}
        own = self.endpoint.parameters
        if given := next((own[name] for name in _LIMITS if isinstance(own.get(name), int)), None):
            max_tokens = given
        else:
            # OpenAI's reasoning models refuse the old name, and several other servers ignore the new one.
            body[_LIMITS[self.at_openai]] = max_tokens
        thinking = ThinkingFilter()
        finish, saw_reasoning, usage, characters = None, False, None, 0
        headers = self.headers("llm", request)
        async with (
            self.server.post("/chat/completions", headers, exchange, json=body | own) as response,
            aclosing(self._messages(response, exchange)) as chunks,
        ):
            async for chunk in chunks:
                usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or usage
                for name, value in (chunk.get("timings") or {}).items():
                    if isinstance(value, int | float):
                        exchange.server[f"timings.{name}"] = value
                for choice in chunk.get("choices") or []:
                    if choice.get("index"):
                        continue
                    finish = choice.get("finish_reason") or finish
                    if choice.get("error") or finish in ("error", "abort"):
                        raise self.server.reported(choice.get("error") or f"finish_reason is {finish}")
                    if token := _token(choice.get("delta") or choice.get("message") or {}, thinking):
                        saw_reasoning = saw_reasoning or token.reasoning
                        characters += len(token.text)
                        yield token
                if 0 < max_tokens * _MAX_CHARACTERS_PER_TOKEN < characters:
                    raise ServiceError("the reply ran far past max_tokens")
            if usage:
                hidden = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
                cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
                counts = [
                    None if (n := usage.get(k)) is None else int(n)
                    for k in ("prompt_tokens", "completion_tokens")
                ]
                yield TokenUsage(counts[0], counts[1], 0 if saw_reasoning else hidden or 0, cached)
        if not finish:
            raise ServiceError(f"the stream from {self.server.name} was cut short: it has no finish_reason")
        self.note_open()

    async def _messages(
        self, response: aiohttp.ClientResponse, exchange: Exchange
    ) -> AsyncGenerator[dict[str, Any]]:
        """The body's JSON messages. Its form is read from the body, since servers mislabel it."""
        block = await read_some(response, exchange)
        while block.isspace() and (more := await read_some(response, exchange)):
            block = more
        if block.lstrip().startswith((b"{", b"<")):
            yield self.server.parsed(await read_whole(response, exchange, block))
            return
        parser = EventParser()
        while True:
            for event in parser.feed(block) if block else parser.finish():
                if event.name == "error":
                    raise self.server.reported(event.data)
                if event.data.strip() == "[DONE]":
                    with suppress(TimeoutError, aiohttp.ClientError):
                        async with asyncio.timeout(_DRAIN_S):
                            await response.content.readany()
                    return
                if event.name not in ("ping", "keepalive", "keep-alive", "heartbeat"):
                    yield self.server.parsed(event.data)
            if not block:
                return
            block = await read_some(response, exchange)


class OpenAILlm(ChatClient, LlmProvider):
    def __init__(self, settings: LlmSettings) -> None:
        super().__init__(settings)
        self._max_tokens = settings.max_tokens

    def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[Token | TokenUsage]:
        return self.complete(messages, request, Exchange(), request.max_tokens or self._max_tokens)

    async def read_ahead(self, messages: Sequence[Message]) -> None:
        await self.get_ready()


def _token(delta: dict[str, Any], thinking: ThinkingFilter) -> Token | None:
    """A chunk's one token. Tokens are counted by chunk when the server gives no usage."""
    content = delta.get("content") or delta.get("refusal")
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    if content:
        spoken = thinking.feed(content)
        return Token(spoken) if spoken else Token(content, reasoning=True)
    calls = [call.get("function") or {} for call in delta.get("tool_calls") or []]
    unspoken = delta.get("reasoning") or delta.get("reasoning_content")
    unspoken = unspoken or "".join(call.get("name") or call.get("arguments") or "" for call in calls)
    return Token(str(unspoken), reasoning=True) if unspoken else None
