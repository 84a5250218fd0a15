"""The routes, and errors in OpenAI's shape."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from turnscope.core.errors import InputError, own_failure
from turnscope.core.failure import ServiceError
from turnscope.instrumentation.marks.recorder import new_request_id
from turnscope.net.loopback import HOST, LOCAL, serving_on_loopback
from turnscope.pipeline.stack import Stack
from turnscope.server import chat, speech, transcriptions
from turnscope.server.protocol import REQUEST_ID, error_body, model_name

_MAX_UPLOAD = 25_000_000


@asynccontextmanager
async def serving(stack: Stack, port: int) -> AsyncIterator[str]:
    """Gives the base URL. Port 0 takes any that is free."""
    app = web.Application(middlewares=[_guard], client_max_size=_MAX_UPLOAD)
    app.on_response_prepare.append(_add_request_id)
    models = {
        name: {"id": name, "object": "model", "created": 0, "owned_by": "turnscope"}
        for name in (model_name(stack, service) for service in ("llm", "stt", "tts"))
    }

    async def list_models(request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": list(models.values())})

    async def show_model(request: web.Request) -> web.Response:
        if request.match_info["name"] not in models:
            raise web.HTTPNotFound(text="There is no such model. /v1/models lists them.")
        return web.json_response(models[request.match_info["name"]])

    app.router.add_get("/v1/models", list_models)
    app.router.add_get("/v1/models/{name:.+}", show_model)
    app.router.add_post("/v1/chat/completions", partial(chat.complete, stack))
    app.router.add_post("/v1/audio/transcriptions", partial(transcriptions.transcribe, stack))
    app.router.add_post("/v1/audio/speech", partial(speech.speak, stack))
    # With handler_cancellation, a client that goes away cancels its handler, and so the model's work.
    async with serving_on_loopback(app, port, handler_cancellation=True, shutdown_timeout=0.5) as url:
        yield f"{url}/v1"


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    given = request.headers.get("X-Request-Id", "")
    request[REQUEST_ID] = given if re.fullmatch(r"[\w.-]{1,128}", given, re.ASCII) else new_request_id()
    try:
        # Any web page can make a browser send a request to loopback.
        if not all(LOCAL.fullmatch(request.headers.get(name, HOST)) for name in ("Host", "Origin")):
            raise web.HTTPForbidden(text=f"This server answers only its own machine. Call it as {HOST}.")
        return await handler(request)
    except web.HTTPException as error:
        status, message = error.status, error.text or error.reason
    except InputError as error:
        status, message = 400, str(error)
    except ServiceError as error:
        status, message = 500, str(error)
    except TimeoutError:
        status, message = 504, "The service gave no output within its timeout_ms."
    except ConnectionError:
        raise
    except Exception as error:
        status, message = 500, own_failure(error).message
    return web.json_response(error_body(message, status), status=status)


async def _add_request_id(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["X-Request-Id"] = request.get(REQUEST_ID, "")
