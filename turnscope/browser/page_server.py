"""Serves the live page on loopback, and lets that page alone connect."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler

from turnscope.browser.tab import Tab
from turnscope.net.loopback import HOST, LOCAL, serving_on_loopback
from turnscope.views.document import templates

_MAX_MESSAGE = 65_536


class PageServer:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self.url = ""
        self._warn = warn
        self._first: asyncio.Future[Tab] = asyncio.get_running_loop().create_future()

    async def caller(self) -> Tab:
        """The first tab whose microphone opens."""
        return await self._first

    async def connect(self, request: web.Request) -> web.StreamResponse:
        # Any web page can make a browser open a socket to loopback, but none can hide its own origin.
        if request.headers.get("Origin") != f"http://{request.host}":
            raise web.HTTPForbidden(text="Only Turnscope's own page may connect.")
        socket = web.WebSocketResponse(max_msg_size=_MAX_MESSAGE, compress=False, timeout=0.5)
        await socket.prepare(request)
        tab = Tab(socket)
        if refusal := await tab.greet():
            self._warn(f"{refusal} Still waiting at {self.url}")
        elif tab.rate and self._first.done():
            await tab.tell({"type": "busy"})
        elif tab.rate:
            self._first.set_result(tab)
            await tab.listen()
        return socket


@asynccontextmanager
async def serving_page(
    port: int, cancels_echo: bool, warn: Callable[[str], None]
) -> AsyncIterator[PageServer]:
    server, app = PageServer(warn), web.Application(middlewares=[_guard])
    page = templates().get_template("live.html").render(cancels_echo=cancels_echo)
    app.router.add_get("/", _fixed(page, "text/html"))
    for name in ("worklet.js", "socket.js"):
        script = resources.files(__package__).joinpath(name).read_text("utf-8")
        app.router.add_get(f"/{name}", _fixed(script, "text/javascript"))
    app.router.add_get("/call", server.connect)
    async with serving_on_loopback(app, port, shutdown_timeout=0.2) as url:
        server.url = f"{url}/"
        yield server


def _fixed(text: str, content_type: str) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        headers = {"X-Frame-Options": "DENY", "Cache-Control": "no-store"}
        return web.Response(text=text, content_type=content_type, headers=headers)

    return handle


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not LOCAL.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text=f"This page is only for its own machine. Open it as {HOST}.")
    return await handler(request)
