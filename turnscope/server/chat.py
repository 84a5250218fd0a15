"""POST /v1/chat/completions"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from aiohttp import web

from turnscope.core.dialogue import Message, ReplyItem, Request, Token, TokenUsage, ToolCall
from turnscope.core.errors import InputError
from turnscope.core.failure import ServiceError
from turnscope.net.stop_reasons import TokenLimitError
from turnscope.pipeline.providers.deadlines import with_deadline
from turnscope.pipeline.providers.tools import check_calls, run_tool
from turnscope.pipeline.stack import Stack
from turnscope.server.chat_request import ChatBody
from turnscope.server.protocol import REQUEST_ID, EventStream, error_body, model_name, read_body

_DEFAULT_MAX_TOKENS = 256


async def complete(stack: Stack, request: web.Request) -> web.StreamResponse:
    body = await read_body(request, ChatBody)
    async with stack.llm.for_call() as llm:
        return await _answer(replace(stack, llm=llm), request, body)


async def _answer(stack: Stack, request: web.Request, body: ChatBody) -> web.StreamResponse:
    max_tokens = body.max_completion_tokens or body.max_tokens or _DEFAULT_MAX_TOKENS
    messages = body.conversation()
    if not messages:
        raise InputError("No message has any content.")
    asked = Request(request[REQUEST_ID], max_tokens=max_tokens, tools=body.offered, must_call=body.must_call)
    if stack.tools and not body.tools and body.tool_choice != "none":
        items = _with_own_tools(stack, messages, asked)
    else:
        items = with_deadline(stack.llm.respond(messages, asked), stack.settings.llm.timeout_ms)
    head = {
        "id": f"chatcmpl-{request[REQUEST_ID]}",
        "created": int(time.time()),
        "model": model_name(stack, "llm"),
    }
    events = EventStream(request)
    text, usage = "", TokenUsage(None, None)
    calls: list[dict[str, Any]] = []

    async def send(delta: dict[str, Any], finish_reason: str | None = None) -> None:
        role = {} if events.response.prepared else {"role": "assistant"}
        choice = {"index": 0, "delta": role | delta, "finish_reason": finish_reason}
        await events.send({**head, "object": "chat.completion.chunk", "choices": [choice]})

    try:
        async with aclosing(items) as stream:
            async for item in stream:
                if isinstance(item, TokenUsage):
                    usage = item
                elif isinstance(item, Token):
                    text += "" if item.reasoning else item.text
                    if body.stream and item.text:
                        await send({"reasoning" if item.reasoning else "content": item.text})
                elif not (calls and body.parallel_tool_calls is False):
                    if body.stream:
                        await send({"tool_calls": [{"index": len(calls), **item.to_json()}]})
                    calls.append(item.to_json())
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
    finish_reason = "tool_calls" if calls else "length" if written >= max_tokens else "stop"
    if not body.stream:
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": text}
            | ({"content": text or None, "tool_calls": calls} if calls else {}),
            "finish_reason": finish_reason,
        }
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": counts})
    await send({}, finish_reason)
    if (body.stream_options or {}).get("include_usage"):
        await events.send({**head, "object": "chat.completion.chunk", "choices": [], "usage": counts})
    await events.send("[DONE]")
    return events.response


async def _with_own_tools(
    stack: Stack, messages: list[Message], request: Request
) -> AsyncGenerator[ReplyItem]:
    """A reply in which the settings' tools run here, unseen by the client. The usage is the last round's."""
    request = replace(request, tools=[tool.spec for tool in stack.tools.values()])
    while True:
        said, calls = "", []
        items = with_deadline(stack.llm.respond(messages, request), stack.settings.llm.timeout_ms)
        async with aclosing(items):
            async for item in items:
                if isinstance(item, ToolCall):
                    calls.append(item)
                elif not (isinstance(item, Token) and item.reasoning):
                    said += item.text if isinstance(item, Token) else ""
                    yield item
        check_calls(calls, stack.tools, request.chunk, stack.settings.llm.max_tool_rounds)
        if not calls:
            return
        if said:
            yield Token(" ")
        answers = await asyncio.gather(*(run_tool(call, stack.tools, stack.settings.tools) for call in calls))
        messages = [*messages, {"role": "assistant", "content": said, "tool_calls": calls}]
        for call, (ending, result) in zip(calls, answers, strict=True):
            if ending.failure:
                raise ServiceError(ending.failure.message, ending.failure.kind)
            messages.append({"role": "tool", "content": result, "tool_call_id": call.id})
        request = replace(request, chunk=request.chunk + 1)
