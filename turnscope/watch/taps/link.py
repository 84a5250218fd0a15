"""A tap's end of the channel to the recorder. The bot only appends to a queue, and a thread does the rest."""

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata, util
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

from . import events
from .tracer import bots_tracer_provider, export_spans

ADDRESS_VARIABLE = "TURNSCOPE_WATCH"
_SEND_EVERY_S = 0.25
# The wait for the recorder to finish a call, and so for its last spans.
_CLOSE_S = 3.0
# Over a minute of a call, and under 50 MB.
_MAX_QUEUED = 10_000
_open: set["Link"] = set()


def now_ms() -> float:
    return time.time_ns() / 1e6


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def connect_to_watch() -> Connection:
    return Client(os.environ[ADDRESS_VARIABLE])


@cache
def _key_rules() -> Any:
    # By its path, since the bot's Python need not have Turnscope.
    path = Path(__file__).parents[2] / "core/key_variables.py"
    spec: Any = util.spec_from_file_location(path.stem, path)
    rules = util.module_from_spec(spec)
    spec.loader.exec_module(rules)
    return rules


def without_secrets(text: object) -> str:
    """`text` less the bot's keys. The recorder cannot know those that the bot loaded itself."""
    rules = _key_rules()
    return str(rules.without(rules.secrets_of(os.environ.copy().items()), str(text)))


def report_alone(cause: str, crash: bool) -> None:
    """Tells `watch` of trouble outside any call, if it is still there."""
    kind = events.BotCrashed if crash else events.TapFailed
    with suppress(OSError, KeyError), connect_to_watch() as connection:
        connection.send_bytes(events.encode([kind(now_ms(), without_secrets(cause))]))


class Link:
    """Carries one call's events. After any error it says so once, and takes no more."""

    def __init__(
        self,
        connect: Callable[[], Connection],
        framework: str,
        package: str,
        clock: Callable[[], float] = now_ms,
    ) -> None:
        self.ended = threading.Event()
        self._connect = connect
        self._about = (framework, package)
        self._clock = clock
        self._queue: deque[events.TapEvent] = deque()
        self._failed = False
        self._thread = threading.Thread(target=self._work, name="turnscope-tap", daemon=True)
        _open.add(self)
        self._thread.start()

    def send(self, event: events.TapEvent) -> None:
        if self.ended.is_set():
            return
        self._queue.append(event)
        if len(self._queue) > _MAX_QUEUED:
            self.fail("its recorder has stopped reading")

    def fail(self, cause: object) -> None:
        if self._failed:
            return
        self._failed = True
        message = without_secrets(f"Turnscope has stopped measuring this call: {cause}")
        self._queue.clear()
        self._queue.append(events.TapFailed(self._clock(), message))
        self.ended.set()
        with suppress(OSError, ValueError):
            print(f"{message}.", file=sys.stderr)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Keeps an exception of the tap's from the bot."""
        try:
            yield
        except Exception as error:
            self.fail(f"{type(error).__name__}: {error}")

    def wait(self, timeout_s: float | None = None) -> None:
        """Ends the call, and waits until the recorder has it all."""
        self.ended.set()
        self._thread.join(timeout_s)

    def _work(self) -> None:
        with self.guard():
            try:
                with self._connect() as connection:
                    self._converse(connection)
            except (OSError, EOFError):
                if not self.ended.is_set():
                    self.fail("its recorder has gone")
        _open.discard(self)

    def _converse(self, connection: Connection) -> None:
        framework, package = self._about
        opened = events.CallOpened(
            self._clock(), framework, version_of(package), bots_tracer_provider() is not None
        )
        connection.send_bytes(events.encode([opened]))
        over = False
        while not over:
            over = self.ended.wait(_SEND_EVERY_S)
            last = (events.CallClosed if over else events.Tick)(self._clock())
            taken = []
            with suppress(IndexError):
                for _ in range(len(self._queue)):
                    taken.append(self._queue.popleft())
            connection.send_bytes(events.encode([*taken, last]))
            # At the end this goes on until the recorder closes its end.
            while connection.poll(_CLOSE_S if over else 0):
                export_spans(connection.recv_bytes())


@atexit.register
def _finish_all() -> None:
    deadline = time.monotonic() + _CLOSE_S
    links = list(_open)
    for link in links:
        link.ended.set()
    for link in links:
        link.wait(max(deadline - time.monotonic(), 0))
