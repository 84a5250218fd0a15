"""Showing the calls of a watched bot."""

from collections.abc import Sequence
from pathlib import Path

from turnscope.cli import console
from turnscope.cli.options import OutputFlags
from turnscope.cli.presenting import write_verdicts
from turnscope.judging.budgets import Budget
from turnscope.results.manifest import REPORT, Manifest
from turnscope.results.reader import Run
from turnscope.views.call_page import write_report
from turnscope.views.results import CallView
from turnscope.views.terminal import Terminal


def present_calls(runs: Sequence[Run], folder: Path, budgets: Sequence[Budget], flags: OutputFlags) -> int:
    """Shows a watched bot's calls. Each has its own page, and the budgets judge them together."""
    records = [
        record.model_copy(update={"call": int(run.folder.name.partition("-")[2])})
        for run in runs
        for record in run.records
    ]
    manifest = runs[0].manifest if runs else Manifest(command="watch")
    together = Run(folder, manifest.model_copy(update={"summary": manifest.summarized(records)}), records)
    view = CallView(together)
    verdicts = view.judge(budgets)
    judged = view.budget_sections(verdicts)
    pages = [run.folder / REPORT for run in runs]
    for run in (run for run in runs if not (run.folder / REPORT).exists()):
        write_report(run)
    if flags.as_json:
        overall = {"folder": str(folder), "summary": together.summary.model_dump(mode="json")}
        budget_lines = [verdict.model_dump(mode="json") for verdict in verdicts]
        console.print_json(overall | {"calls": [run.to_json() for run in runs], "budgets": budget_lines})
    elif runs or verdicts:
        Terminal(console.results()).summary(together, judged, pages)
    return write_verdicts(view.document_with(judged), verdicts, view.failure(), flags)
