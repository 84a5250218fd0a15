"""The recorder's end of the channel: it takes each tap's connection, and follows its call on a thread."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from turnscope.core.failure import Failure
from turnscope.core.secrets import brief
from turnscope.results.folders import WriteError, cannot_write
from turnscope.watch.callers import Callers, WatchedCall
from turnscope.watch.taps import events

OpenCall = Callable[[events.CallOpened, Connection], WatchedCall]
_DIED = Failure("agent", "dropped", "the bot's worker died in the call")
_RETRY_S = 0.2


def follow_worker(
    connection: Connection,
    open_call: OpenCall,
    on_report: Callable[[events.TapEvent], None] = lambda _: None,
    was_stopped: Callable[[], bool] = lambda: True,
) -> None:
    """Reads one tap until its worker ends. `on_report` gets each `TapFailed`, and what belongs to no call."""
    try:
        (opened,) = events.decode(connection.recv_bytes())
    except (EOFError, OSError):
        return
    if not isinstance(opened, events.CallOpened):
        on_report(opened)
        return
    failure = None
    with closing(Callers(opened.framework, lambda: open_call(opened, connection))) as callers:
        while True:
            try:
                *batch, last = events.decode(connection.recv_bytes())
            except (EOFError, OSError):
                failure = failure if was_stopped() else _DIED
                break
            for event in (one for one in batch if isinstance(one, events.TapFailed)):
                failure = Failure("turnscope", "exception", brief(event.cause))
                on_report(event)
            callers.add(batch)
            if isinstance(last, events.CallClosed):
                break
            callers.advance(last.at_ms)
        callers.finish(failure)


class TapServer:
    """Listens where only this user can reach it: on a socket in a private folder, or a named pipe."""

    def __init__(self, open_call: OpenCall, warn: Callable[[str], None] = lambda _: None) -> None:
        # Why measuring failed, and what the bot died of.
        self.failures: list[str] = []
        self.crashes: list[str] = []
        self.listening: list[events.BotListening] = []
        # Once the bot has been told to stop, a worker that vanishes has not died.
        self.stopping = threading.Event()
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
        deadline = time.monotonic() + timeout_s
        # Connections are taken in order, so once this one has been, all the bot's have.
        while not self._all_taken.is_set() and time.monotonic() < deadline:
            # It may have to wait for a call to give up its file handle.
            with suppress(OSError), Client(self.address) as last:
                last.send_bytes(events.encode([events.CallClosed(0)]))
            self._all_taken.wait(_RETRY_S)
        for thread in self._calls:
            thread.join(max(deadline - time.monotonic(), 0))
        self._all_taken.set()
        self._listener.close()
        self._folder.cleanup()

    def _accept(self) -> None:
        while not self._all_taken.is_set():
            try:
                thread = threading.Thread(target=self._follow, args=(self._listener.accept(),), daemon=True)
            except OSError as error:
                if not self._all_taken.wait(_RETRY_S):
                    self._give_up_a_call(error)
                continue
            thread.start()
            self._calls = [*(one for one in self._calls if one.is_alive()), thread]

    def _follow(self, connection: Any) -> None:
        try:
            with connection:
                # A terminal's Ctrl-C may end the bot a moment before it reaches us.
                follow_worker(
                    connection, self._open_call, self._on_report, lambda: self.stopping.wait(_RETRY_S)
                )
        except Exception as error:
            self._give_up_a_call(error)

    def _give_up_a_call(self, error: Exception) -> None:
        error = cannot_write("", error) if isinstance(error, OSError) else error
        cause = error.cause if isinstance(error, WriteError) else brief(error) or type(error).__name__
        self._fail(f"Turnscope stopped measuring a call: {cause}")

    def _fail(self, cause: str) -> None:
        if cause not in self.failures:
            self.failures.append(cause)
            self._warn(f"{cause}.")

    def _on_report(self, event: events.TapEvent) -> None:
        if isinstance(event, events.TapFailed):
            self._fail(brief(event.cause))
        elif isinstance(event, events.BotCrashed):
            self.crashes.append(brief(event.cause))
        elif isinstance(event, events.BotListening):
            self.listening.append(event)
        else:
            self._all_taken.set()
