"""Each kind of result behind one interface, so that no command needs to know which it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from turnscope.core.errors import InputError
from turnscope.core.phrases import counted
from turnscope.experiments.load.folder import Load, open_load
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.judging.budgets import Budget, BudgetVerdict, check_requests, check_turns
from turnscope.judging.failures import call_failure, probe_failure, sweep_failure
from turnscope.judging.samples import ComparedRun, pooled, request_groups, turn_groups
from turnscope.judging.sweep import Sweep, open_sweep
from turnscope.results.call_set import RECORDINGS, CallSet, open_call_set
from turnscope.results.manifest import REPORT, Header, Manifest
from turnscope.results.probe import Probe, open_probe
from turnscope.results.protocol import StoredResult
from turnscope.results.reader import Run, only_call, open_run, read_manifest, runs_in
from turnscope.views import document as documents
from turnscope.views.budgets import budget_section
from turnscope.views.call_page import write_report
from turnscope.views.call_set import call_set_document, turn_address
from turnscope.views.document import Document, Section
from turnscope.views.html.linked_audio import LinkedAudio
from turnscope.views.html.page_audio import PageAudio
from turnscope.views.load import load_document, write_call_pages
from turnscope.views.probe import probe_document
from turnscope.views.run import run_document
from turnscope.views.spreadsheet import requests_csv, turns_csv
from turnscope.views.sweep import sweep_document
from turnscope.views.terminal import Terminal
from turnscope.views.text import plain


class ResultView(ABC):
    """A stored result, as commands judge and show it."""

    stored: StoredResult
    # The kind of probe, whose budgets have other names than a call's.
    probe_kind: str | None = None
    rank_by: str | None = None
    # It has limits of its own, so `report` exits 1 for its failure as it does for a missed budget.
    judges_itself = False
    _missed = 0

    @abstractmethod
    def failure(self) -> str | None:
        """What makes a new result exit 1, whatever its budgets."""

    @abstractmethod
    def judge(self, budgets: Sequence[Budget]) -> list[BudgetVerdict]: ...

    @abstractmethod
    def document(self) -> Document: ...

    @abstractmethod
    def csv(self) -> str: ...

    @abstractmethod
    def for_comparison(self) -> ComparedRun: ...

    def link_to(self, jaeger_ui: str) -> None:
        """Makes its links point to another Jaeger than the one that it was run with."""
        stored: Any = self.stored
        self.stored = replace(stored, manifest=stored.manifest.model_copy(update={"jaeger_ui": jaeger_ui}))

    def budget_sections(self, verdicts: Sequence[BudgetVerdict]) -> list[Section]:
        self._missed = sum(not verdict.met for verdict in verdicts)
        return [budget_section(verdicts, self.stored.manifest.jaeger_ui, self.address)] if verdicts else []

    def address(self, request_id: str) -> str:
        """Where its page links to for a turn, if there is such a place."""
        return ""

    def document_with(self, more: Sequence[Section]) -> Document:
        """With the sections of its budgets. One that was missed is in the headline."""
        document = self.document()
        if not self._missed:
            return replace(document, sections=[*document.sections, *more])
        verdict = f"{counted(self._missed, 'budget')} {'was' if self._missed == 1 else 'were'} missed."
        troubles = [*document.troubles, *more]
        return replace(document, verdict=f"{verdict} {document.verdict}", grade="bad", troubles=troubles)

    def write_page(self, more: Sequence[Section]) -> None:
        documents.write_page(self.document_with(more), self.stored.folder / REPORT)

    def show(self, console: Console, more: Sequence[Section]) -> None:
        documents.show(self.document_with(more), console)
        console.out(f"Report: {plain(str(self.stored.folder / REPORT))}")

    def show_details(self, console: Console) -> None:  # noqa: B027
        """Prints again what the command printed as it went."""

    def show_link(self, console: Console, jaeger_ui: str | None) -> None:  # noqa: B027
        """Prints where to start looking in Jaeger."""


class CallView(ResultView):
    stored: Run

    def __init__(self, run: Run, audio: PageAudio | None = None) -> None:
        """`audio` was encoded as the call went. Without it the page's audio is read from call.wav."""
        self.stored = run
        self._audio = audio

    def failure(self) -> str | None:
        return call_failure(self.stored.manifest, self.stored.records)

    def judge(self, budgets: Sequence[Budget]) -> list[BudgetVerdict]:
        return check_turns(budgets, self.stored.records, self.stored.manifest.language)

    def document(self) -> Document:
        return run_document(self.stored)

    def csv(self) -> str:
        return turns_csv(self.stored.records)

    def for_comparison(self) -> ComparedRun:
        return _compared_turns(self.stored.folder, self.stored.manifest, self.stored.records)

    def write_page(self, more: Sequence[Section]) -> None:
        write_report(self.stored, self._audio, self.document_with(more))

    def address(self, request_id: str) -> str:
        return f"#{request_id}"

    def show(self, console: Console, more: Sequence[Section]) -> None:
        Terminal(console).summary(self.stored, more)

    def show_details(self, console: Console) -> None:
        Terminal(console).turns(self.stored.records)

    def show_link(self, console: Console, jaeger_ui: str | None) -> None:
        Terminal(console).slowest_link(self.stored, jaeger_ui)


class ProbeView(ResultView):
    stored: Probe

    def __init__(self, probe: Probe) -> None:
        self.stored = probe
        self.probe_kind, self.rank_by = probe.manifest.kind, probe.summary.headline

    def failure(self) -> str | None:
        return probe_failure(self.stored)

    def judge(self, budgets: Sequence[Budget]) -> list[BudgetVerdict]:
        return check_requests(budgets, self.stored.records, self.stored.manifest.kind)

    def document(self) -> Document:
        return probe_document(self.stored)

    def csv(self) -> str:
        return requests_csv(self.stored.manifest.kind, self.stored.records)

    def for_comparison(self) -> ComparedRun:
        probe = self.stored
        total, groups = (
            probe.summary.headline.removesuffix("_ms"),
            request_groups(probe.manifest.kind, probe.records, probe.summary.headline),
        )
        return ComparedRun(probe.folder, probe.manifest, total, False, groups, _doubts(probe.manifest))


class LoadView(ResultView):
    stored: Load

    def __init__(self, load: Load) -> None:
        self.stored = load

    def failure(self) -> str | None:
        errors = (call.error for call in self.stored.calls.values() if call.error)
        return call_failure(self.stored.manifest, self.stored.records) or next(errors, None)

    def judge(self, budgets: Sequence[Budget]) -> list[BudgetVerdict]:
        """Judges each level again, since its capacity depends on the budgets."""
        if not budgets:
            return []
        self.stored = replace(self.stored, capacity=open_load(self.stored.folder, budgets).capacity)
        return [verdict for level in self.stored.capacity.levels for verdict in level.budgets]

    def budget_sections(self, verdicts: Sequence[BudgetVerdict]) -> list[Section]:
        """Gives no section, as its document shows the budgets level by level."""
        return []

    def document(self) -> Document:
        return load_document(self.stored)

    def write_page(self, more: Sequence[Section]) -> None:
        super().write_page(more)
        write_call_pages(self.stored)

    def csv(self) -> str:
        return turns_csv(self.stored.records)

    def for_comparison(self) -> ComparedRun:
        return _compared_turns(self.stored.folder, self.stored.manifest, self.stored.records)


class CallSetView(ResultView):
    stored: CallSet

    def __init__(self, result: CallSet) -> None:
        self.stored = result

    def failure(self) -> str | None:
        bad = self.stored.unreadable
        return f"{counted(len(bad), 'file')} could not be measured, such as {bad[0].source}" if bad else None

    def judge(self, budgets: Sequence[Budget]) -> list[BudgetVerdict]:
        return check_turns(budgets, self.stored.records, self.stored.manifest.language)

    def document(self) -> Document:
        return call_set_document(self.stored)

    def address(self, request_id: str) -> str:
        record = next(one for one in self.stored.records if one.request_id == request_id)
        return turn_address(next(call for call in self.stored.calls if call.call == record.call), record.turn)

    def csv(self) -> str:
        return turns_csv(self.stored.records)

    def for_comparison(self) -> ComparedRun:
        return _compared_turns(self.stored.folder, self.stored.manifest, self.stored.records)


class SweepView(ResultView):
    stored: Sweep
    judges_itself = True

    def __init__(self, sweep: Sweep) -> None:
        self.stored = sweep

    def failure(self) -> str | None:
        return sweep_failure(self.stored)

    def judge(self, budgets: Sequence[Budget]) -> list[BudgetVerdict]:
        if budgets:
            raise self._one_run_at_a_time()
        return []

    def document(self) -> Document:
        return sweep_document(self.stored)

    def write_page(self, more: Sequence[Section]) -> None:
        super().write_page(more)
        for _, run in self.stored.runs:
            if not (run.folder / REPORT).exists():
                write_report(run)

    def csv(self) -> str:
        raise self._one_run_at_a_time()

    def for_comparison(self) -> ComparedRun:
        raise self._one_run_at_a_time()

    def _one_run_at_a_time(self) -> InputError:
        return InputError(
            f"{self.stored.folder} holds a sweep. For CSV, budgets or compare, name one of the runs in it."
        )


# By the first word of run.json's `command`. Every other command leaves a call.
_OPENERS: dict[str, Callable[[Path], ResultView]] = {
    "probe": lambda folder: ProbeView(open_probe(folder)),
    "load": lambda folder: LoadView(open_load(folder)),
    "sweep": lambda folder: SweepView(open_sweep(folder)),
}


def open_result(path: Path) -> ResultView:
    """Opens a run folder of any kind. A file in it, or a `watch` folder with one call, stands for it."""
    folder = only_call(path)
    if (folder / RECORDINGS).exists():
        return CallSetView(open_call_set(folder))
    opener = _OPENERS.get(read_manifest(folder, Header).command.partition(" ")[0])
    return opener(folder) if opener else CallView(open_run(folder), LinkedAudio.stored_in(folder))


def open_for_comparison(path: Path) -> ComparedRun:
    """A folder of several calls or rounds counts as one run."""
    if len(runs := runs_in(path)) > 1:
        return pooled(path, [open_result(run).for_comparison() for run in runs])
    return open_result(path).for_comparison()


def _doubts(manifest: Header) -> list[str]:
    return [] if manifest.status == "complete" else ["it was cut short"]


def _compared_turns(folder: Path, manifest: Manifest, records: Sequence[TurnRecord]) -> ComparedRun:
    doubts = [*_doubts(manifest), *(manifest.health.reasons if manifest.health else [])]
    return ComparedRun(
        folder, manifest, "latency", True, turn_groups(records, folder), doubts, manifest.health
    )
