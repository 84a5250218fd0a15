"""Running a LiveKit agent in its console, for a test call."""

import functools
from typing import Any

# Set by `watch --call livekit`, which starts LiveKit's console.
CONSOLE_VARIABLE = "TURNSCOPE_LIVEKIT_CONSOLE"


def keep_to_loopback(server: Any) -> None:
    """Binds the console's health server to loopback. LiveKit takes every interface, with no flag."""
    create = server.__init__

    @functools.wraps(create)
    def on_loopback(own: Any, *arguments: Any, **options: Any) -> None:
        create(own, *arguments, **options | {"host": options.get("host") or "127.0.0.1"})

    server.__init__ = on_loopback
