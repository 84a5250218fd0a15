"""turnscope report"""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from turnscope.cli import options
from turnscope.core.errors import InputError


def report(
    folder: options.RunFolder,
    *,
    as_json: options.AsJson = False,
    as_csv: Annotated[
        bool, Option("--csv", help="Print the turns or requests as CSV, safe for a spreadsheet.")
    ] = False,
    limits: options.BudgetFlags,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="A settings file whose budgets to check.")
    ] = None,
    jaeger_ui: options.JaegerUi = None,
) -> None:
    """Show a stored run again, and check its budgets."""

    from turnscope.cli import console, presenting
    from turnscope.config.loading import budgets_in
    from turnscope.judging.budgets import parse_budgets
    from turnscope.views.results import open_result

    # Nothing here makes cycles, and looking for them among a long run's records would double the time.
    gc.disable()
    if as_json and as_csv:
        raise InputError("--json and --csv both write to standard output. Choose one.")
    view = open_result(folder)
    asked = budgets_in(config) if config else {}
    stored = asked if config or limits.budget else view.stored.manifest.settings.get("budget", {})
    budgets = parse_budgets(stored, limits.budget or (), view.probe_kind, view.rank_by)
    if jaeger_ui:
        view.link_to(jaeger_ui)
    if as_csv:
        text = view.csv()
        # Excel reads UTF-8 only after a byte-order mark, which would confuse a script if none is needed.
        sys.stdout.buffer.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))
        raise typer.Exit(int(not all(verdict.met for verdict in view.judge(budgets))))
    screen = console.results()
    if not as_json:
        view.show_details(screen)
    # With no budget, JUnit's one case is that nothing failed. The exit status still follows the budgets.
    failure = view.failure() if view.judges_itself or not budgets else None
    status = presenting.present(view, budgets, limits, as_json, failure)
    if not (view.judges_itself or budgets):
        status = 0
    if not as_json:
        view.show_link(screen, view.stored.manifest.jaeger_ui)
    raise typer.Exit(status)
