"""Serving an application to this machine alone."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from turnscope.core.errors import InputError

HOST = "127.0.0.1"
# A Host or an Origin. Any port, since a tunnel may bring the server to another.
LOCAL = re.compile(r"(\w+://)?(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


@asynccontextmanager
async def serving_on_loopback(app: web.Application, port: int, **options: Any) -> AsyncIterator[str]:
    """Gives the server's URL. Port 0 takes any that is free."""
    runner = web.AppRunner(app, access_log=None, **options)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port, backlog=1024).start()
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
            ) from error
        yield f"http://{HOST}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
