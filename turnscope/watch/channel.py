"""The recorder's end of the channel: it takes each tap's connection, and follows its call on a thread."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any, Protocol

from turnscope.core.secrets import brief
from turnscope.instrumentation.call_sink import CallSink
from turnscope.watch.taps import events
from turnscope.watch.timeline import Timeline


class WatchedCall(CallSink, Protocol):
    """Takes one watched call. It is closed after its `CallEnd`, or without one if measuring failed."""

    def service_seen(self, seen: events.ServiceSeen) -> None: ...

    def close(self) -> None: ...


OpenCall = Callable[[events.CallOpened, Connection], WatchedCall]


def follow_call(
    connection: Connection, open_call: OpenCall, on_trouble: Callable[[events.TapEvent], None]
) -> None:
    """Reads one tap until its call ends. `on_trouble` gets each `TapFailed` and `BotCrashed`."""
    with ExitStack() as closing:
        try:
            (opened,) = events.decode(connection.recv_bytes())
        except (EOFError, OSError):
            return
        if not isinstance(opened, events.CallOpened):
            on_trouble(opened)
            return
        call = open_call(opened, connection)
        closing.callback(call.close)
        timeline, error, over = Timeline(opened.framework, call), None, False
        while not over:
            try:
                *batch, last = events.decode(connection.recv_bytes())
            except (EOFError, OSError):
                # A bot that is stopped ends its calls this way too. `watch` knows which it was.
                break
            for event in batch:
                if isinstance(event, events.ServiceSeen):
                    call.service_seen(event)
                elif isinstance(event, events.TapFailed):
                    error = brief(event.cause)
                    on_trouble(event)
            timeline.add(batch)
            if not (over := isinstance(last, events.CallClosed)):
                timeline.advance(last.at_ms)
        timeline.finish(error)


class TapServer:
    """Listens where only this user can reach it: on a socket in a private folder, or a named pipe."""

    def __init__(self, open_call: OpenCall, warn: Callable[[str], None] = lambda _: None) -> None:
        # Why measuring failed, and what the bot died of.
        self.failures: list[str] = []
        self.crashes: list[str] = []
        self._open_call = open_call
        self._warn = warn
        self._folder = tempfile.TemporaryDirectory(prefix="turnscope-")
        place = Path(self._folder.name)
        self.address = rf"\\.\pipe\{place.name}" if sys.platform == "win32" else os.fspath(place / "tap")
        self._listener = Listener(self.address, backlog=128)
        self._all_taken = threading.Event()
        self._calls: list[threading.Thread] = []
        threading.Thread(target=self._accept, name="turnscope-taps", daemon=True).start()

    def close(self, timeout_s: float = 30) -> None:
        """Waits for the calls that are still being read."""
        # Connections are taken in order, so once this one has been, all the bot's have.
        with Client(self.address) as last:
            last.send_bytes(events.encode([events.CallClosed(0)]))
            self._all_taken.wait(timeout_s)
        deadline = time.monotonic() + timeout_s
        for thread in self._calls:
            thread.join(max(deadline - time.monotonic(), 0))
        self._listener.close()
        self._folder.cleanup()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                thread = threading.Thread(target=self._follow, args=(self._listener.accept(),), daemon=True)
                thread.start()
                self._calls = [*(one for one in self._calls if one.is_alive()), thread]

    def _follow(self, connection: Any) -> None:
        try:
            with connection:
                follow_call(connection, self._open_call, self._on_trouble)
        except Exception as error:
            self._fail(f"Turnscope stopped measuring a call: {brief(error) or type(error).__name__}")

    def _fail(self, cause: str) -> None:
        if cause not in self.failures:
            self.failures.append(cause)
            self._warn(f"{cause}.")

    def _on_trouble(self, event: events.TapEvent) -> None:
        if isinstance(event, events.TapFailed):
            self._fail(brief(event.cause))
        elif isinstance(event, events.BotCrashed):
            self.crashes.append(brief(event.cause))
        else:
            self._all_taken.set()
