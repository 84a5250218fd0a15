"""The three files in which an analysis lists all of its calls, their turns and their traces."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO

from turnscope.core.tables import grouped
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.telemetry.spans import Trace, build_trace, to_otlp
from turnscope.results.folders import cannot_write, open_private
from turnscope.results.manifest import SPANS, TURNS
from turnscope.results.reader import read_turns
from turnscope.results.recordings import RECORDINGS, AnalysisManifest, RecordingEntry

# A call keeps its number, and its line comes last. So the files agree wherever their writing stops.
_NAMES = (TURNS, SPANS, RECORDINGS)


class Index:
    def __init__(self, folder: Path, manifest: AnalysisManifest) -> None:
        self._folder = folder
        self._manifest = manifest
        self._listed = cache(lambda: grouped(read_turns(folder), lambda record: record.call))

    def traced(self, entry: RecordingEntry) -> list[tuple[Trace, TurnRecord]]:
        if not entry.folder:
            return []
        own = self._folder / entry.folder
        # If a call's own folder was deleted, its turns are only here.
        stored = read_turns(own) if (own / TURNS).exists() else self._listed().get(entry.call, [])
        records = (one.model_copy(update={"call": entry.call, "source": entry.source}) for one in stored)
        context = self._manifest.for_call(entry).trace_context()
        return [(build_trace(record, context), record) for record in records]

    def append(self, entry: RecordingEntry) -> None:
        with self._opened({name: self._folder / name for name in _NAMES}, "a") as files:
            self._write(files, entry)

    def rewrite(self, entries: Mapping[int, RecordingEntry]) -> None:
        """The old files stay until all of the new ones are complete."""
        drafts = {name: self._folder / f".{name}.draft" for name in _NAMES}
        try:
            with self._opened(drafts, "w") as files:
                for number in sorted(entries):
                    self._write(files, entries[number])
            for name, draft in drafts.items():
                draft.replace(self._folder / name)
        finally:
            for draft in filter(Path.is_file, drafts.values()):
                draft.unlink()

    @contextmanager
    def _opened(self, paths: Mapping[str, Path], mode: str) -> Iterator[dict[str, IO[str]]]:
        try:
            with ExitStack() as files:
                yield {name: files.enter_context(open_private(path, mode)) for name, path in paths.items()}
        except OSError as error:
            raise cannot_write(self._folder, error) from error

    def _write(self, files: Mapping[str, IO[str]], entry: RecordingEntry) -> None:
        traced = self.traced(entry)
        turns = [record.model_dump(mode="json") for _, record in traced]
        spans = [to_otlp(trace) for trace, _ in traced]
        for name, lines in zip(_NAMES, (turns, spans, [entry.model_dump(mode="json")]), strict=True):
            files[name].writelines(json.dumps(line) + "\n" for line in lines)
            files[name].flush()
