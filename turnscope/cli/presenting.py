"""Judging a result by its budgets, showing it, and giving the exit status."""

from collections.abc import Sequence

from turnscope.cli import console
from turnscope.cli.options import BudgetFlags
from turnscope.core.errors import InputError
from turnscope.judging.budgets import Budget, BudgetVerdict
from turnscope.views import document as documents
from turnscope.views.budgets import junit
from turnscope.views.results import ResultView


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
    return write_verdicts(view.document_with(judged), verdicts, failure, flags)


def write_verdicts(
    document: documents.Document, verdicts: Sequence[BudgetVerdict], failure: str | None, flags: BudgetFlags
) -> int:
    if flags.junit:
        documents.write_file(flags.junit, junit(document.title, verdicts, failure))
    if flags.markdown:
        documents.write_file(flags.markdown, documents.markdown(document))
    return int(bool(failure) or not all(verdict.met for verdict in verdicts))
