"""Opening a stored result of any kind, judging it by its budgets, and showing it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from turnscope.cli import console
from turnscope.cli.options import BudgetFlags, OutputFlags
from turnscope.core.errors import InputError
from turnscope.instrumentation.stats.summary import summarize
from turnscope.judging.budgets import Budget, BudgetVerdict, check_requests, check_turns
from turnscope.load.folder import Load, open_load
from turnscope.results.manifest import MANIFEST, REPORT, Header, Manifest
from turnscope.results.probe import Probe, open_probe
from turnscope.results.reader import Run, open_run, read_manifest
from turnscope.views import document as documents
from turnscope.views.budgets import budget_section, junit
from turnscope.views.html import write_report
from turnscope.views.load import load_document
from turnscope.views.page_audio import PageAudio
from turnscope.views.probe import probe_document
from turnscope.views.run import run_document
from turnscope.views.terminal import Terminal
from turnscope.views.text import plain
from turnscope.views.wording import counted

Result = Run | Probe | Load


def stored_folder(path: Path) -> Path:
    """A file in a run folder stands for the folder."""
    if not (path / MANIFEST).exists() and (calls := sorted(path.glob(f"call-*/{MANIFEST}"))):
        if len(calls) > 1:
            raise InputError(f"{path} holds {len(calls)} calls. Name one, such as {calls[0].parent}.")
        return calls[0].parent
    return path.parent if path.is_file() else path


def open_result(path: Path) -> Result:
    folder = stored_folder(path)
    command = read_manifest(folder, Header).command
    if command.startswith("probe"):
        return open_probe(folder)
    return open_load(folder) if command == "load" else open_run(folder)


def failure_in(result: Result) -> str | None:
    """What makes a new result exit 1, whatever its budgets."""
    if isinstance(result, Probe):
        errors = [record.error for record in result.records if record.error]
        return (
            f"{counted(result.summary.failed, 'request')} failed: {errors[-1]}"
            if result.summary.failed
            else None
        )
    if failed := [record for record in result.records if record.outcome == "failed"]:
        return f"{counted(len(failed), 'turn')} failed: {failed[0].error}"
    if isinstance(result, Load):
        return next((call.error for call in result.calls.values() if call.error), None)
    return result.manifest.error


def judge(result: Result, budgets: Sequence[Budget]) -> list[BudgetVerdict]:
    if isinstance(result, Probe):
        return check_requests(budgets, result.records, result.manifest.kind)
    if isinstance(result, Load):
        return [verdict for level in result.capacity.levels for verdict in level.budgets] if budgets else []
    return check_turns(budgets, result.records, result.manifest.language)


def present(
    result: Result,
    budgets: Sequence[Budget],
    flags: BudgetFlags,
    as_json: bool,
    failure: str | None = None,
    audio: PageAudio | None = None,
) -> int:
    """Writes its page and the files that the flags ask for, prints it, and gives the exit status."""
    verdicts = judge(result, budgets)
    judged = (
        [budget_section(verdicts, result.manifest.jaeger_ui)]
        if verdicts and not isinstance(result, Load)
        else []
    )
    if isinstance(result, Run):
        document = run_document(result)
    else:
        document = probe_document(result) if isinstance(result, Probe) else load_document(result)
    document = replace(document, sections=[*document.sections, *judged])
    try:
        if isinstance(result, Run):
            write_report(result, audio, judged)
        else:
            documents.write_page(document, result.folder / REPORT)
    except InputError as error:
        console.warn(str(error))
    screen = console.results()
    if as_json:
        console.print_json(
            result.to_json() | {"budgets": [verdict.model_dump(mode="json") for verdict in verdicts]}
        )
    elif isinstance(result, Run):
        Terminal(screen).summary(result, judged)
    else:
        documents.show(document, screen)
        screen.out(f"\nReport: {plain(str(result.folder / REPORT))}")
    return _conclude(document, verdicts, failure, flags)


def present_calls(runs: Sequence[Run], folder: Path, budgets: Sequence[Budget], flags: OutputFlags) -> int:
    """For a watched bot: each call has its own page, and the budgets judge them all together."""
    records = [
        record.model_copy(update={"call": int(run.folder.name.partition("-")[2])})
        for run in runs
        for record in run.records
    ]
    manifest = runs[0].manifest if runs else Manifest(command="watch")
    together = Run(folder, manifest.model_copy(update={"summary": summarize(records)}), records)
    verdicts = judge(together, budgets)
    judged = [budget_section(verdicts, flags.jaeger_ui or manifest.jaeger_ui)] if verdicts else []
    pages = [run.folder / REPORT for run in runs]
    for run in (run for run in runs if not (run.folder / REPORT).exists()):
        write_report(run)
    if flags.as_json:
        overall = {"folder": str(folder), "summary": together.summary.model_dump(mode="json")}
        budget_lines = [verdict.model_dump(mode="json") for verdict in verdicts]
        console.print_json(overall | {"calls": [run.to_json() for run in runs], "budgets": budget_lines})
    elif runs or verdicts:
        Terminal(console.results()).summary(together, judged, pages)
    document, failure = run_document(together), failure_in(together)
    return _conclude(replace(document, sections=[*document.sections, *judged]), verdicts, failure, flags)


def _conclude(
    document: documents.Document, verdicts: Sequence[BudgetVerdict], failure: str | None, flags: BudgetFlags
) -> int:
    if flags.junit:
        documents.write_file(flags.junit, junit(document.title, verdicts, failure))
    if flags.markdown:
        documents.write_file(flags.markdown, documents.markdown(document))
    return int(bool(failure) or not all(verdict.met for verdict in verdicts))
