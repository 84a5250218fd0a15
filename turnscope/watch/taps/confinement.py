"""Keeps a bot that `watch` itself calls from acting as if the call were real, or from taking real ones."""

import functools
import inspect
import socket
from contextlib import suppress
from typing import Any

_EVERY_INTERFACE = ("", "0.0.0.0", "::")


def never_hang_up(module: Any) -> None:
    """Turns off `auto_hang_up` in a Pipecat serializer's module. The carrier has never heard of the call."""
    for kind in vars(module).values():
        if isinstance(kind, type) and kind.__module__ == module.__name__ and hasattr(kind, "InputParams"):
            _without_hang_up(kind)


def _without_hang_up(serializer: Any) -> None:
    create = serializer.__init__

    @functools.wraps(create)
    def creating(*arguments: Any, **options: Any) -> None:
        given = inspect.signature(create).bind(*arguments, **options)
        params = given.arguments.get("params") or serializer.InputParams()
        given.arguments["params"] = params.model_copy(update={"auto_hang_up": False})
        create(*given.args, **given.kwargs)

    serializer.__init__ = creating


def listen_on_loopback() -> None:
    """Moves each TCP server that would take every interface."""
    bind = socket.socket.bind

    def on_loopback(own: socket.socket, address: Any) -> None:
        # With port 0 it may be a client, which could reach nothing from loopback.
        is_server = own.type == socket.SOCK_STREAM and isinstance(address, tuple) and address[1]
        if not (is_server and address[0] in _EVERY_INTERFACE):
            return bind(own, address)
        if own.family == socket.AF_INET:
            return bind(own, ("127.0.0.1", address[1]))
        if not own.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
            return bind(own, ("::ffff:127.0.0.1", address[1]))
        with suppress(OSError):
            return bind(own, ("::1", address[1]))
        # A machine with IPv6 turned off has no ::1, and no other IPv6 address either.
        return bind(own, address)

    socket.socket.bind = on_loopback  # type: ignore[assignment,method-assign]


def answer_on_loopback(ice: Any) -> None:
    """Has aioice answer a WebRTC offer on loopback, with no STUN or TURN server."""
    gather = ice.Connection.get_component_candidates

    @functools.wraps(gather)
    def gathering(own: Any, component: int, addresses: list[str], *more: Any, **options: Any) -> Any:
        # The side that makes the offer controls, and the bot may itself be calling a service.
        if not own.ice_controlling:
            own.stun_server = own.turn_server = None
            addresses = ["127.0.0.1"]
        return gather(own, component, addresses, *more, **options)

    ice.Connection.get_component_candidates = gathering
