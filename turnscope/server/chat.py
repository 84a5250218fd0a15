"""POST /v1/chat/completions"""

import time
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Literal, Self

from aiohttp import web
from pydantic import AliasChoices, BaseModel, Field, model_validator

from turnscope.core.errors import InputError
from turnscope.pipeline.providers.deadlines import with_deadline
from turnscope.pipeline.providers.interfaces import Message, Request, ServiceError, TokenUsage
from turnscope.pipeline.providers.stop_reasons import TokenLimitError
from turnscope.pipeline.stack import Stack
from turnscope.server.protocol import REQUEST_ID, EventStream, error_body, model_name, read_body

_DEFAULT_MAX_TOKENS = 256


class _Part(BaseModel):
    text: str = Field(validation_alias=AliasChoices("text", "refusal"))


class _ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    # An assistant's message that only called a tool has none.
    content: str | list[_Part] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.content is None and self.role not in ("assistant", "function"):
            raise ValueError(f"a {self.role} message needs content.")
        return self

    def plain(self) -> Message:
        """The stack's models know of no tools, so a tool's result is given to them as the user's words."""
        content = self.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        if self.role in ("tool", "function"):
            return {"role": "user", "content": f"Tool result: {text}"}
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class _ChatBody(BaseModel):
    messages: list[_ChatMessage] = Field(min_length=1)
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    n: Literal[1] | None = None


async def complete(stack: Stack, request: web.Request) -> web.StreamResponse:
    body = await read_body(request, _ChatBody)
    async with stack.llm.for_call() as llm:
        return await _answer(replace(stack, llm=llm), request, body)


async def _answer(stack: Stack, request: web.Request, body: _ChatBody) -> web.StreamResponse:
    max_tokens = body.max_completion_tokens or body.max_tokens or _DEFAULT_MAX_TOKENS
    messages = [message.plain() for message in body.messages if message.content is not None]
    if not messages:
        raise InputError("No message has any content.")
    items = stack.llm.respond(messages, Request(request[REQUEST_ID], max_tokens=max_tokens))
    head = {
        "id": f"chatcmpl-{request[REQUEST_ID]}",
        "created": int(time.time()),
        "model": model_name(stack, "llm"),
    }
    events = EventStream(request)
    text, usage = "", TokenUsage(None, None)

    async def send(delta: dict[str, str], finish_reason: str | None = None) -> None:
        role = {} if events.response.prepared else {"role": "assistant"}
        choice = {"index": 0, "delta": role | delta, "finish_reason": finish_reason}
        await events.send({**head, "object": "chat.completion.chunk", "choices": [choice]})

    try:
        async with aclosing(with_deadline(items, stack.settings.llm.timeout_ms)) as stream:
            async for item in stream:
                if isinstance(item, TokenUsage):
                    usage = item
                    continue
                text += "" if item.reasoning else item.text
                if body.stream and item.text:
                    await send({"reasoning" if item.reasoning else "content": item.text})
    except TokenLimitError:
        # To a client of the API, this is a reply that ended with `length`.
        usage = replace(usage, output_tokens=max(usage.output_tokens or 0, max_tokens))
    except (ServiceError, TimeoutError) as error:
        if not events.response.prepared:
            raise
        await events.send(error_body(str(error) or "The model stopped giving output.", 500))
        return events.response
    read, written = usage.input_tokens or 0, usage.output_tokens or 0
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    finish_reason = "length" if written >= max_tokens else "stop"
    if not body.stream:
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": text},
            "finish_reason": finish_reason,
        }
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": counts})
    await send({}, finish_reason)
    if (body.stream_options or {}).get("include_usage"):
        await events.send({**head, "object": "chat.completion.chunk", "choices": [], "usage": counts})
    await events.send("[DONE]")
    return events.response
