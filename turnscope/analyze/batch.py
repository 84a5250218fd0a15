"""Measuring every call in a folder into one result, and taking up a result that was stopped."""

import base64
import hashlib
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from turnscope.analyze.folder import day_in_name
from turnscope.analyze.job import MeasuredCall, RecordingJob
from turnscope.analyze.pools import CallPool, Pending
from turnscope.core.errors import InputError
from turnscope.core.unicode import well_formed
from turnscope.instrumentation.marks.stored import mark_to_json
from turnscope.instrumentation.records.ledger import rebuild
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.summary import summarize
from turnscope.instrumentation.telemetry.outlets import NO_OUTLETS, Outlets
from turnscope.instrumentation.telemetry.spans import build_trace
from turnscope.results.call_set import CallSet
from turnscope.results.folders import write_whole
from turnscope.results.jsonl import JsonlWriter
from turnscope.results.manifest import MANIFEST, MARKS, SPANS, TURNS, Manifest, versions
from turnscope.results.opening import open_analysis
from turnscope.results.reader import Run, read_manifest, read_turns
from turnscope.results.recordings import OUTLINE, RECORDINGS, AnalysisManifest, Outline, RecordingEntry
from turnscope.views.call_page import write_report
from turnscope.views.html.linked_audio import LinkedAudio

# So many calls for each core are under way, so that one long call does not leave the others idle.
_AHEAD = 4
_COPY = "call.mp3"


def resumable(out: Path | None, recordings: Path, settings: Mapping[str, Any]) -> Path | None:
    """The folder of an earlier analysis of the same recordings: `out`, or else the newest unfinished one."""
    for folder in (
        [out] if out else sorted((path.parent for path in Path("runs").glob(f"*/{RECORDINGS}")), reverse=True)
    ):
        with suppress(InputError):
            earlier = read_manifest(folder, AnalysisManifest)
            if earlier.recordings != well_formed(str(recordings.resolve())):
                continue
            same = (
                earlier.settings["analyze"] == settings
                and earlier.versions["turnscope"] == versions()["turnscope"]
            )
            if same and (out or earlier.status != "complete"):
                return folder
            if out:
                break
    else:
        return None
    raise InputError(
        f"{out} holds an analysis of these recordings with other options or another version of Turnscope. "
        "Give the same options to resume it, or another --out."
    )


class FolderAnalysis:
    """Writes the calls in order of name. Each one's own folder is kept, and is all that resuming needs."""

    def __init__(
        self, folder: Path, manifest: AnalysisManifest, recordings: Path, outlets: Outlets = NO_OUTLETS
    ) -> None:
        self._folder = folder
        self._manifest = manifest
        self._recordings = recordings
        self._outlets = outlets

    def is_done(self, job: RecordingJob) -> bool:
        return self._stored_outline(job) is not None

    def run(
        self, jobs: Sequence[RecordingJob], pool: CallPool, on_call: Callable[[RecordingEntry], None]
    ) -> None:
        self._manifest.save(self._folder)
        for name in (TURNS, SPANS, RECORDINGS):
            (self._folder / name).unlink(missing_ok=True)
        with closing(JsonlWriter(self._folder, (TURNS, SPANS, RECORDINGS), self._outlets)) as lines:
            for number, (job, pending) in enumerate(self._started(jobs, pool), 1):
                entry, records = self._conclude(number, job, pending() if pending else None)
                lines.later(partial(self._publish, lines, entry, records))
                lines.drain()
                on_call(entry)

    def finish(self) -> CallSet:
        result = open_analysis(self._folder)
        whole = len(result.calls) + len(result.passed_over) == self._manifest.recording_count
        changes = {"status": "complete" if whole else "stopped", "summary": result.summary}
        manifest = self._manifest.model_copy(update=changes)
        manifest.save(self._folder)
        return replace(result, manifest=manifest)

    def _started(
        self, jobs: Sequence[RecordingJob], pool: CallPool
    ) -> Iterator[tuple[RecordingJob, Pending | None]]:
        started: deque[tuple[RecordingJob, Pending | None]] = deque()
        for job in jobs:
            started.append((job, None if self.is_done(job) else pool.submit(job)))
            if len(started) >= _AHEAD * pool.size:
                yield started.popleft()
        yield from started

    def _conclude(
        self, number: int, job: RecordingJob, measured: MeasuredCall | str | None
    ) -> tuple[RecordingEntry, list[TurnRecord]]:
        source, named = self._source(job), day_in_name(self._source(job))
        entry = RecordingEntry(
            call=number, source=source, day=named or _day_written(job.file), dated_by_name=bool(named)
        )
        if isinstance(measured, str):
            return entry.model_copy(update={"error": well_formed(measured)}), []
        folder = self._call_folder(job)
        try:
            outline = (
                self._store(job, measured)
                if measured
                else Outline.model_validate_json((folder / OUTLINE).read_bytes())
            )
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}. Free some space, and run it again to resume."
            ) from error
        found = {
            "folder": f"calls/{folder.name}",
            "length_ms": outline.length_ms,
            "warnings": outline.warnings,
        }
        records = [one.model_copy(update={"call": number, "source": source}) for one in read_turns(folder)]
        return entry.model_copy(update=found), records

    def _publish(self, lines: JsonlWriter, entry: RecordingEntry, records: Sequence[TurnRecord]) -> None:
        context = self._manifest.for_call(entry).trace_context()
        for record in records:
            lines.publish(TURNS, record.model_dump(mode="json"), build_trace(record, context), record)
        lines.write(RECORDINGS, entry.model_dump(mode="json"))

    def _store(self, job: RecordingJob, measured: MeasuredCall) -> Outline:
        folder = self._call_folder(job)
        records = rebuild(measured.marks)
        manifest = Manifest(
            **self._manifest.model_dump(
                include={"command", "subject", "epoch_ns", "versions", "hardware", "jaeger_ui"}
            ),
            status="complete",
            settings={"analyze": self._manifest.settings["analyze"]},
            inputs=job.inputs(),
            notes=[*measured.outline.warnings, *measured.notes],
            summary=summarize(records),
        )
        manifest.save(folder)
        write_whole(folder / MARKS, "".join(json.dumps(mark_to_json(mark)) + "\n" for mark in measured.marks))
        write_whole(
            folder / TURNS, "".join(json.dumps(one.model_dump(mode="json")) + "\n" for one in records)
        )
        if measured.copy:
            write_whole(folder / _COPY, base64.b64decode(measured.copy.partition(",")[2]))
        url = _COPY if measured.copy else _link(job.file, folder)
        outline = measured.outline.model_copy(update={"url": url, "fingerprint": _fingerprint(job)})
        write_report(Run(folder, manifest, records), LinkedAudio(outline))
        write_whole(folder / OUTLINE, outline.model_dump_json())
        return outline

    def _stored_outline(self, job: RecordingJob) -> Outline | None:
        folder = self._call_folder(job)
        with suppress(OSError, ValueError):
            outline = Outline.model_validate_json((folder / OUTLINE).read_bytes())
            whole = all((folder / name).exists() for name in (MANIFEST, TURNS))
            return outline if whole and outline.fingerprint == _fingerprint(job) else None
        return None

    def _source(self, job: RecordingJob) -> str:
        return well_formed(job.file.relative_to(self._recordings).as_posix())

    def _call_folder(self, job: RecordingJob) -> Path:
        """Named for its file, so that it is found again when other files have come or gone."""
        digest = hashlib.sha256(os.fsencode(job.file.relative_to(self._recordings))).hexdigest()[:8]
        stem = re.sub(r"[^\w-]+", "_", job.file.stem, flags=re.ASCII)[:60]
        return self._folder / "calls" / f"{stem}-{digest}"


def _fingerprint(job: RecordingJob) -> str:
    return " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in map(Path.stat, job.files))


def _day_written(file: Path) -> date:
    return date.fromtimestamp((file.stat() if file.exists() else file.parent.stat()).st_mtime)


def _link(file: Path, folder: Path) -> str:
    try:
        return quote(os.fsencode(Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()))
    except ValueError:  # They are on different Windows drives.
        return file.resolve().as_uri()
