"""Telling `watch --call auto` where the bot listens, as each of its servers starts."""

import functools
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from . import events
from .class_names import names_of
from .link import connect_to_watch, now_ms, report_alone
from .protocols import protocols_in, protocols_of

_RUNNER = "pipecat.runner.run"
_OFFER = "/api/offer"
_OVER_WEBSOCKETS = ("twilio", "telnyx", "plivo", "exotel", "pipecat")
Addresses = dict[str, list[str]]


def announce(addresses: Addresses, sample_rate: int | None = None) -> None:
    with suppress(OSError, KeyError), connect_to_watch() as connection:
        connection.send_bytes(events.encode([events.BotListening(now_ms(), addresses, sample_rate)]))


def report_lost(error: Exception) -> None:
    cause = f"Turnscope cannot find where the bot listens ({type(error).__name__}: {error})"
    report_alone(f"{cause}. Give --call its URL, or leave --call out", crash=False)


def watch_runner(runner: Any) -> None:
    """Keeps the flags of Pipecat's runner, which it holds nowhere itself."""
    configure = runner._configure_server_app

    @functools.wraps(configure)
    def configuring(flags: Any) -> Any:
        runner._turnscope_flags = flags
        return configure(flags)

    runner._configure_server_app = configuring


def watch_uvicorn(module: Any) -> None:
    start = module.Server.startup

    @functools.wraps(start)
    async def starting(own: Any, *arguments: Any, **options: Any) -> None:
        await start(own, *arguments, **options)
        sockets = [one for server in getattr(own, "servers", ()) for one in server.sockets]
        _announce_server(sockets, lambda host: addresses_of(own.config.loaded_app, host, own.config.is_ssl))

    module.Server.startup = starting


def watch_websocket_server(module: Any) -> None:
    """Pipecat's own server for one client."""
    serve = module.websocket_serve

    @asynccontextmanager
    async def serving(handler: Any, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        async with serve(handler, *arguments, **options) as server:
            transport = handler.__self__
            classes = names_of(transport._params.serializer)
            found = protocols_in(classes)
            _announce_server(server.sockets, lambda host: {f"ws://{host}": found}, transport.sample_rate)
            yield server

    module.websocket_serve = serving


def _announce_server(sockets: Iterable[Any], at: Callable[[str], Addresses], rate: int | None = None) -> None:
    try:
        places = [place for one in sockets if isinstance(place := one.getsockname(), tuple)]
        if not places:
            return
        host, port, *_ = min(places, key=lambda place: ":" in place[0])
        host = str({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)).removeprefix("::ffff:")
        if addresses := at(f"[{host}]:{port}" if ":" in host else f"{host}:{port}"):
            announce(addresses, rate)
    except Exception as error:
        report_lost(error)


def addresses_of(app: Any, host: str, secure: bool = False) -> Addresses:
    """The routes of an ASGI app that may take a call."""
    web, socket = (f"{scheme}{'s' * secure}://{host}" for scheme in ("http", "ws"))
    routes = list(_routes(app))
    runners = {path for path, endpoint, _ in routes if endpoint.__module__ == _RUNNER}
    found: Addresses = {}
    for path, endpoint, is_socket in routes:
        if endpoint.__module__ == _RUNNER:
            continue
        if is_socket:
            # A route's parameter is most often the ID of a call or a session.
            address = socket + re.sub(r"\{[^}]*\}", "1", path)
            found[address] = [one for one in protocols_of(endpoint) if one in _OVER_WEBSOCKETS]
        elif path.endswith(_OFFER):
            found[web + path] = ["webrtc"]
    return (_runners_addresses(runners, web, socket) if runners else {}) | found


def _runners_addresses(paths: set[str], web: str, socket: str) -> Addresses:
    runner = sys.modules[_RUNNER]
    chosen = runner._turnscope_flags.transport
    if chosen:
        taken = ["pipecat" if chosen == "websocket" else chosen]
    else:
        # A bot that names none takes Pipecat's defaults, which cover them all.
        taken = protocols_of(runner._get_bot_module().bot) or ["webrtc", "twilio", "pipecat"]
    found: Addresses = {}
    for protocol in taken:
        path = _OFFER if protocol == "webrtc" else "/ws-client" if protocol == "pipecat" else "/ws"
        if protocol not in ("webrtc", *_OVER_WEBSOCKETS):
            found.setdefault(web, []).append(protocol)
        elif path in paths:
            found.setdefault(web if protocol == "webrtc" else socket + path, []).append(protocol)
        else:
            # The runner leaves a route out when its package is missing.
            found.setdefault(web, []).append(f"{protocol} (which is not installed for it)")
    return found


def _routes(app: Any, prefix: str = "") -> Iterator[tuple[str, Any, bool]]:
    """Each route's path and endpoint, and whether it is a WebSocket."""
    while not hasattr(app, "routes") and hasattr(app, "app"):
        app = app.app
    # Newer FastAPI keeps an included router's routes apart.
    flattened = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    for route in flattened(getattr(app, "routes", ())):
        path = prefix + (getattr(route, "path", None) or "")
        if endpoint := getattr(route, "endpoint", None):
            yield path, endpoint, "WebSocket" in type(getattr(route, "original_route", route)).__name__
        else:
            yield from _routes(getattr(route, "app", None), path)
