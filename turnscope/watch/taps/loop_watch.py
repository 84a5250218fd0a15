"""Noticing that a bot's event loop is blocked, and finding the line that holds it."""

import asyncio
import gc
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from weakref import WeakKeyDictionary

from . import events
from .link import Link

# Each waking costs the bot CPU, and these are the most that still time a block to 30 ms.
_BEAT_S, _LOOK_S, _COUNT_S = 0.03, 0.06, 0.25
# asyncio's own debug mode calls a callback slow from here.
_BLOCKED_S = 0.1
_STANDARD_LIBRARY = str(Path(threading.__file__).parent)
_TAPS = str(Path(__file__).parent)
# uvloop shows no frame of its own, whether it is idle or in a callback that is written in C.
_HIDDEN = "a callback that is not Python code"
_watches: "WeakKeyDictionary[asyncio.AbstractEventLoop, _LoopWatch]" = WeakKeyDictionary()


def watch_loop(link: Link, clock: Callable[[], float]) -> None:
    """Reports each block of the running loop to `link`. The calls on one loop share one watch."""
    loop = asyncio.get_running_loop()
    if loop not in _watches:
        _watches[loop] = _LoopWatch(loop)
    _watches[loop].links[link] = clock


class _LoopWatch:
    """A timer on the loop beats, and a thread looks at the loop's stack whenever a beat is late."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.links: dict[Link, Callable[[], float]] = {}
        self._loop = loop
        self._thread, self._task = threading.get_ident(), threading.get_native_id()
        self._due_s = time.monotonic() + _BEAT_S
        self._holders: list[str | None] = []
        self._starved_before_s = _starved_s(self._task)
        self._collecting_s = self._collected_s = 0.0
        self._over = False
        loop.call_later(_BEAT_S, self._beat)
        gc.callbacks.append(self._on_collection)
        threading.Thread(target=self._look, name="turnscope-loop", daemon=True).start()

    def _beat(self) -> None:
        now_s = time.monotonic()
        late_s, self._due_s = now_s - self._due_s, now_s + _BEAT_S
        holders, self._holders = self._holders, []
        collected_s, self._collected_s = self._collected_s, 0.0
        self.links = {link: clock for link, clock in self.links.items() if not link.ended.is_set()}
        # A loop that was waiting for a core was not held by the bot's code.
        if late_s > _BLOCKED_S and _starved_s(self._task) - self._starved_before_s < late_s / 2:
            holder = next((name for name, _ in Counter(holders).most_common(1)), None)
            if holder == _HIDDEN and len(holders) * _LOOK_S < late_s / 2:
                # The watching thread stood still too, and so did the whole process.
                holder = None
            if name := "Python's garbage collector" if collected_s > late_s / 2 else holder:
                for link, clock in self.links.items():
                    link.send(events.AppWorked(clock(), "blocked_loop", name, late_s * 1000))
        if self.links:
            self._loop.call_later(_BEAT_S, self._beat)
        else:
            self._over = True
            del _watches[self._loop]

    def _look(self) -> None:
        counted_s = 0.0
        while not (self._over or self._loop.is_closed()):
            time.sleep(_LOOK_S)
            if (now_s := time.monotonic()) - self._due_s > _BEAT_S:
                if len(self._holders) < 1000:
                    self._holders.append(_holder(sys._current_frames().get(self._thread)))
            elif now_s - counted_s > _COUNT_S:
                self._starved_before_s, counted_s = _starved_s(self._task), now_s
        gc.callbacks.remove(self._on_collection)

    def _on_collection(self, phase: str, _details: object) -> None:
        if phase == "start":
            self._collecting_s = time.monotonic()
        elif self._collecting_s:
            self._collected_s += time.monotonic() - self._collecting_s


def _starved_s(task: int) -> float:
    """How long a thread has waited for a core, in all. Only Linux says."""
    try:
        return int(Path(f"/proc/self/task/{task}/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0.0


def _holder(frame: FrameType | None) -> str | None:
    """The innermost line of the bot's own code, or else of a library's. None if the loop is idle."""
    in_library = None
    while frame is not None:
        code, path = frame.f_code, Path(frame.f_code.co_filename)
        if path.parent.name == "asyncio" and path.stem in ("events", "base_events", "runners"):
            called = getattr(frame.f_locals.get("self"), "_callback", None)
            name = getattr(called, "__qualname__", None)
            hidden = _HIDDEN if path.stem == "runners" else None
            return in_library or (f"the callback {name}" if name else hidden)
        library = next((n for n, part in enumerate(path.parts) if part.endswith("-packages")), None)
        line = f"{frame.f_lineno} in {code.co_name}"
        if library is not None and not code.co_filename.startswith(_TAPS):
            in_library = in_library or f"{'/'.join(path.parts[library + 1 :])}:{line}"
        elif not code.co_filename.startswith((_STANDARD_LIBRARY, _TAPS, "<")):
            return f"{path.name}:{line}"
        frame = frame.f_back
    return None
