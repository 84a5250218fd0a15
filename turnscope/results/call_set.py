"""The result of analyzing a folder of recordings: one run folder, with a small one for each call inside."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from turnscope.instrumentation.records.turn_record import Record, TurnRecord
from turnscope.instrumentation.stats.summary import Summary, summarize
from turnscope.instrumentation.telemetry.spans import Json, build_trace
from turnscope.results.manifest import TURNS, Manifest
from turnscope.results.reader import read_lines, read_manifest

RECORDINGS = "recordings.jsonl"
# In each call's folder, in place of call.wav. It is written last, so it also shows that the call is done.
OUTLINE = "outline.json"


class CallSetManifest(Manifest):
    # The folder that was analyzed, and how many calls it held.
    recordings: str
    recording_count: int


class RecordingEntry(Record):
    """A line of recordings.jsonl."""

    call: int
    source: str
    day: date
    dated_by_name: bool
    # The call's own run folder, relative to the result's. A recording that could not be read has none.
    folder: str | None = None
    length_ms: float = 0
    warnings: list[str] = []
    error: str | None = None


class Outline(Record):
    """What a call's page needs of a recording that stays where it is."""

    url: str
    peaks: str
    peak_ms: int
    length_ms: float
    # The sizes and times of the files that it was made from.
    fingerprint: str = ""
    warnings: list[str] = []


@dataclass(frozen=True)
class CallSet:
    folder: Path
    manifest: CallSetManifest
    calls: list[RecordingEntry]
    # Without their operations and waits, which no figure needs and which take most of their memory.
    records: list[TurnRecord]

    @property
    def summary(self) -> Summary:
        return self.manifest.summary or summarize(self.records)

    @property
    def unreadable(self) -> list[RecordingEntry]:
        return [call for call in self.calls if call.error]

    def traces(self, with_text: bool = False) -> Iterator[Json]:
        manifest = self.manifest.model_copy(update={"trace_text": with_text or self.manifest.trace_text})
        for record in read_lines(self.folder / TURNS, TurnRecord.model_validate):
            yield call_trace(manifest, record)

    def to_json(self) -> Json:
        return {
            **self.manifest.model_dump(mode="json"),
            "folder": str(self.folder),
            "calls": [call.model_dump(mode="json") for call in self.calls],
            "turns": list(read_lines(self.folder / TURNS, dict)),
        }


def call_trace(manifest: CallSetManifest, record: TurnRecord) -> Json:
    own = manifest.model_copy(update={"conversation_id": f"{manifest.conversation_id}-{record.call}"})
    return build_trace(record, own.trace_context())


def open_call_set(folder: Path) -> CallSet:
    manifest = read_manifest(folder, CallSetManifest)
    calls = list(read_lines(folder / RECORDINGS, RecordingEntry.model_validate))
    records = list(read_lines(folder / TURNS, _slim))
    if manifest.summary is None or manifest.summary.turns != len(records):
        manifest = manifest.model_copy(update={"summary": summarize(records)})
    return CallSet(folder, manifest, calls, records)


def _slim(stored: Json) -> TurnRecord:
    fields = TurnRecord.model_fields
    dropped = ("operations", "waits")
    return TurnRecord.model_validate(
        {
            name: value
            for name, value in stored.items()
            if name in fields and name not in dropped and value != fields[name].default
        }
    )
