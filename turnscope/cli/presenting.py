"""Judging a result by its budgets, showing it, and giving the exit status."""

from collections.abc import Sequence
from pathlib import Path

from turnscope.cli import console
from turnscope.cli.options import BudgetFlags, OutputFlags
from turnscope.core.errors import InputError
from turnscope.instrumentation.stats.summary import summarize
from turnscope.judging.budgets import Budget, BudgetVerdict
from turnscope.results.manifest import REPORT, Manifest
from turnscope.results.reader import Run
from turnscope.views import document as documents
from turnscope.views.budgets import budget_section, junit
from turnscope.views.call_page import write_report
from turnscope.views.results import CallView, ResultView
from turnscope.views.terminal import Terminal


def present(
    view: ResultView, budgets: Sequence[Budget], flags: BudgetFlags, as_json: bool, failure: str | None = None
) -> int:
    """Writes its page and the files that the flags ask for, prints it, and gives the exit status."""
    verdicts = view.judge(budgets)
    judged = view.budget_sections(verdicts)
    try:
        view.write_page(judged)
    except InputError as error:
        console.warn(str(error))
    if as_json:
        console.print_json(
            view.stored.to_json() | {"budgets": [verdict.model_dump(mode="json") for verdict in verdicts]}
        )
    else:
        view.show(console.results(), judged)
    return _conclude(view.document_with(judged), verdicts, failure, flags)


def present_calls(runs: Sequence[Run], folder: Path, budgets: Sequence[Budget], flags: OutputFlags) -> int:
    """Shows a watched bot's calls. Each has its own page, and the budgets judge them together."""
    records = [
        record.model_copy(update={"call": int(run.folder.name.partition("-")[2])})
        for run in runs
        for record in run.records
    ]
    manifest = runs[0].manifest if runs else Manifest(command="watch")
    together = Run(folder, manifest.model_copy(update={"summary": summarize(records)}), records)
    view = CallView(together)
    verdicts = view.judge(budgets)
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
    return _conclude(view.document_with(judged), verdicts, view.failure(), flags)


def _conclude(
    document: documents.Document, verdicts: Sequence[BudgetVerdict], failure: str | None, flags: BudgetFlags
) -> int:
    if flags.junit:
        documents.write_file(flags.junit, junit(document.title, verdicts, failure))
    if flags.markdown:
        documents.write_file(flags.markdown, documents.markdown(document))
    return int(bool(failure) or not all(verdict.met for verdict in verdicts))
