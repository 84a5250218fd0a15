"""Writing a folder's JSON Lines files from a thread, so that a slow disk changes no timing."""

import errno
import json
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.telemetry.outlets import NO_OUTLETS, Outlets
from turnscope.instrumentation.telemetry.spans import Json, Trace, to_otlp
from turnscope.results.folders import cannot_write, open_private
from turnscope.results.manifest import SPANS

# A write that hangs for this long, with this many waiting behind it, has failed. Memory would grow for ever.
MAX_STUCK_S, MAX_STUCK_JOBS = 60.0, 2000


class JsonlWriter:
    def __init__(
        self,
        folder: Path,
        names: Sequence[str],
        outlets: Outlets = NO_OUTLETS,
        on_failure: Callable[[], None] | None = None,
    ) -> None:
        """Without `on_failure`, the next call of `later` raises."""
        self.closing = ExitStack()
        self._folder = folder
        self._outlets = outlets
        self._on_failure = on_failure
        self._failure: BaseException | None = None
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._moved_s = time.monotonic()
        self._stuck = False
        self._jobs.put(lambda: self._open(names))
        self._thread = threading.Thread(target=self._work, name="turnscope-writer", daemon=True)
        self._thread.start()

    def later(self, job: Callable[[], None]) -> None:
        """Jobs run in order, and only they may `write`."""
        if self._failure is None:
            self._jobs.put(job)
            self._give_up_if_stuck()
        elif self._on_failure is None:
            self.close()

    def write(self, name: str, line: dict[str, Any]) -> None:
        # Held open, three files for each of a hundred calls would pass macOS's limit.
        with open_private(self._folder / name, "a") as file:
            file.write(json.dumps(line) + "\n")

    def publish(
        self, name: str, record: Json, trace: Trace, turn: TurnRecord | None = None, sent: Trace | None = None
    ) -> None:
        """Writes a finished record and its trace, and offers the outlets that trace or `sent`."""
        self.write(name, record)
        self.write(SPANS, to_otlp(trace))
        self._outlets.offer(sent or trace, turn)

    def drain(self) -> None:
        caught_up = threading.Event()
        self._jobs.put(caught_up.set)
        while self._thread.is_alive() and not self._stuck and not caught_up.wait(0.1):
            pass

    def close(self) -> None:
        self._jobs.put(None)
        if not self._stuck:
            self._thread.join()
        if isinstance(self._failure, OSError):
            saved = f"All that had finished is saved: turnscope report {self._folder}"
            refusal = cannot_write(self._folder, self._failure, saved)
            refusal.saved = self._folder
            raise refusal
        if self._failure:
            raise self._failure

    def _give_up_if_stuck(self) -> None:
        if self._jobs.qsize() > MAX_STUCK_JOBS and time.monotonic() - self._moved_s > MAX_STUCK_S:
            self._stuck = True
            cause = f"its disk, or whatever reads standard output, took nothing for {MAX_STUCK_S:g} s"
            self._fail(OSError(errno.ETIMEDOUT, cause))

    def _fail(self, error: BaseException) -> None:
        self._failure = error
        if self._on_failure:
            self._on_failure()

    def _open(self, names: Sequence[str]) -> None:
        for name in names:
            open_private(self._folder / name, "w").close()

    def _work(self) -> None:
        with suppress(OSError), self.closing:
            try:
                while job := self._jobs.get():
                    self._moved_s = time.monotonic()
                    job()
            except BaseException as error:
                self._fail(error)
