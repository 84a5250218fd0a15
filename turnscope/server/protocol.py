"""What the routes share."""

import json
from typing import Any

from aiohttp import web

from turnscope.core.errors import InputError
from turnscope.core.json_values import parse_json
from turnscope.core.validation import M, validate
from turnscope.pipeline.stack import Stack

REQUEST_ID = web.RequestKey("request_id", str)


def model_name(stack: Stack, service: str) -> str:
    return str(getattr(stack.settings.services[service], "model", f"simulated-{service}"))


def error_body(message: str, status: int) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


async def read_body(request: web.Request, model: type[M]) -> M:
    try:
        body = parse_json(await request.read())
    except ValueError as error:
        raise InputError(f"The body is not JSON that can be used: {error}.") from error
    if not isinstance(body, dict):
        raise InputError("The body must be a JSON object.")
    return validate(model, body, "Bad request")


class EventStream:
    """A stream of server-sent events.

    Its headers wait for the first event, so that a failure before any output is an HTTP error.
    """

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self.response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
        )

    async def send(self, event: dict[str, Any] | str) -> None:
        await self.response.prepare(self._request)
        await self.response.write(
            f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
        )
