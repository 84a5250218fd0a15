"""The traces that have been added under a folder of runs since it was last looked at."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from turnscope.core.errors import InputError
from turnscope.core.notices import notify
from turnscope.instrumentation.telemetry.spans import Trace, from_otlp
from turnscope.results.manifest import SPANS
from turnscope.results.opening import open_result
from turnscope.results.reader import is_old


@dataclass
class _Place:
    """How far one spans.jsonl has been read."""

    # Its size and time then.
    state: tuple[int, int] | None = None
    # Where its last whole line began, and that line's hash. If another stands there, the file is a new one.
    line_at: int = 0
    line_hash: int | None = None


class Follower:
    """It reads only what is new, as a call that is being measured shares this machine."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._places: dict[Path, _Place] = {}
        self._given: set[str] = set()

    def changed(self) -> list[Path]:
        """The run folders that may have new traces, with the latest last."""
        found = []
        for parent, folders, files in os.walk(self._root):
            if SPANS not in files:
                continue
            # An analysis may have thousands of calls there, and their traces are all in its own file.
            folders[:] = [name for name in folders if name != "calls"]
            folder = Path(parent)
            try:
                stat = (folder / SPANS).stat()
            except OSError:
                continue
            place, state = self._places.setdefault(folder, _Place()), (stat.st_size, stat.st_mtime_ns)
            if stat.st_size and state != place.state:
                place.state = state
                found.append((stat.st_mtime_ns, folder))
        return [folder for _, folder in sorted(found)]

    def new_traces(self, folder: Path) -> Iterator[Trace]:
        """Each trace is given once, even if its folder is copied, moved or written again."""
        try:
            # An older format's stored spans have other names and lengths than today's.
            for trace in open_result(folder).traces() if is_old(folder) else self._added(folder):
                if trace.trace_id not in self._given:
                    self._given.add(trace.trace_id)
                    yield trace
        except InputError as error:
            notify(str(error))
        except OSError as error:
            notify(f"Cannot read {folder / SPANS}: {error.strerror}. Its traces are left out.")

    def _added(self, folder: Path) -> Iterator[Trace]:
        place = self._places[folder]
        with (folder / SPANS).open("rb") as file:
            file.seek(place.line_at)
            if hash(file.readline()) != place.line_hash:
                file.seek(0)
            # A line with no end is still being written.
            while (line := file.readline()).endswith(b"\n"):
                place.line_at, place.line_hash = file.tell() - len(line), hash(line)
                try:
                    trace = from_otlp(json.loads(line))
                except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                    notify(f"{folder / SPANS} has a damaged line. To send it all: turnscope jaeger {folder}")
                else:
                    yield trace
