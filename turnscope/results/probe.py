"""A probe's run folder: written as each request ends, and read back even if the probe was killed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from turnscope.instrumentation.machine_speed import MachineMeter
from turnscope.instrumentation.records.request_record import RequestRecord
from turnscope.instrumentation.stats.probe_summary import ProbeSummary, summarize_probe
from turnscope.instrumentation.telemetry.outlets import Outlets
from turnscope.instrumentation.telemetry.request_spans import build_request_trace
from turnscope.instrumentation.telemetry.spans import Json, Trace, TraceContext
from turnscope.results.jsonl import JsonlWriter
from turnscope.results.manifest import SPANS, Header
from turnscope.results.reader import read_lines, read_manifest

REQUESTS = "requests.jsonl"


class ProbeManifest(Header):
    targets: list[dict[str, Any]]
    # How late the probe's own timers ran at each level, at the 95th percentile.
    client_lag_ms: dict[str, float] = {}
    summary: ProbeSummary | None = None

    @property
    def kind(self) -> str:
        return self.command.removeprefix("probe ")

    @property
    def rank_by(self) -> str | None:
        chosen: str | None = self.settings.get("probe", {}).get("rank_by")
        return chosen or (self.summary.headline if self.summary else None)

    def trace_context(self, with_text: bool = False) -> TraceContext:
        services = {
            target["name"]: (
                "deepgram" if str(target.get("protocol")).startswith("deepgram") else "openai",
                target["model"],
            )
            for target in self.targets
        }
        servers = {one["name"]: urlsplit(one.get("base_url") or "").hostname for one in self.targets}
        return TraceContext(
            self.conversation_id,
            self.epoch_ns,
            services,
            self.resource,
            with_text or self.trace_text,
            servers,
        )


@dataclass(frozen=True)
class Probe:
    folder: Path
    manifest: ProbeManifest
    records: list[RequestRecord]
    summary: ProbeSummary

    def traces(self, with_text: bool = False) -> Iterator[Trace]:
        context = self.manifest.trace_context(with_text)
        return (build_request_trace(self.manifest.kind, record, context) for record in self.records)

    def to_json(self) -> Json:
        return {
            **self.manifest.model_dump(mode="json"),
            "summary": self.summary.model_dump(mode="json"),
            "folder": str(self.folder),
            "requests": [record.to_json(self.manifest.kind) for record in self.records],
        }


def open_probe(folder: Path) -> Probe:
    manifest = read_manifest(folder, ProbeManifest)
    records = list(read_lines(folder / REQUESTS, RequestRecord.model_validate))
    summary = summarize_probe(manifest.kind, records, manifest.client_lag_ms, manifest.rank_by)
    if manifest.summary and (missing := _lines_in(manifest.summary) - _lines_in(summary)) > 0:
        warning = (
            f"{REQUESTS} is missing {missing} of the {_lines_in(manifest.summary)} records that were made. "
            "These figures are from the rest."
        )
        summary = summary.model_copy(update={"warnings": [warning, *summary.warnings]})
    return Probe(folder, manifest, records, summary)


def _lines_in(summary: ProbeSummary) -> int:
    return summary.requests + summary.warmup + summary.retries + summary.left_out


class ProbeWriter:
    def __init__(self, folder: Path, manifest: ProbeManifest, outlets: Outlets) -> None:
        self._folder = folder
        self._manifest = manifest
        self._context = manifest.trace_context()
        manifest.save(folder)
        self._lines = JsonlWriter(folder, (REQUESTS, SPANS), outlets)
        self._meter = MachineMeter()

    def add(self, record: RequestRecord) -> None:
        self._lines.later(lambda: self._write(record))

    def finish(self, complete: bool, client_lag_ms: Mapping[str, float]) -> Probe:
        machine = self._meter.finish()
        self._lines.close()
        changes = {"status": "complete" if complete else "stopped", "client_lag_ms": dict(client_lag_ms)}
        self._manifest.model_copy(update=changes | {"machine": machine}).save(self._folder)
        probe = open_probe(self._folder)
        probe.manifest.model_copy(update={"summary": probe.summary}).save(self._folder)
        return probe

    def _write(self, record: RequestRecord) -> None:
        trace = build_request_trace(self._manifest.kind, record, self._context)
        self._lines.publish(REQUESTS, record.to_json(self._manifest.kind), trace)
