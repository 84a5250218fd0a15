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
    from dataclasses import replace

    from turnscope.cli import console, presenting
    from turnscope.cli.commands.sweep import present_sweep
    from turnscope.config.loading import budgets_in
    from turnscope.judging.budgets import parse_budgets
    from turnscope.judging.sweep import is_sweep, open_sweep
    from turnscope.load.folder import Load, open_load
    from turnscope.results.probe import Probe
    from turnscope.results.reader import Run
    from turnscope.views.spreadsheet import requests_csv, turns_csv
    from turnscope.views.terminal import Terminal

    # Nothing here makes cycles, and looking for them among a long run's records would double the time.
    gc.disable()
    if as_json and as_csv:
        raise InputError("--json and --csv both write to standard output. Choose one.")
    if is_sweep(sweep_folder := presenting.stored_folder(folder)):
        if as_csv or limits.budget or limits.junit or config:
            raise InputError(f"{folder} holds a sweep. For CSV or budgets, name one of the runs in it.")
        raise typer.Exit(present_sweep(open_sweep(sweep_folder), as_json, limits.markdown))
    result = presenting.open_result(folder)
    asked = budgets_in(config) if config else {}
    stored = asked if config or limits.budget else result.manifest.settings.get("budget", {})
    budgets = parse_budgets(
        stored, limits.budget or (), result.manifest.kind if isinstance(result, Probe) else None
    )
    if isinstance(result, Load):
        result = open_load(result.folder, budgets)
    if jaeger_ui:
        result = replace(result, manifest=result.manifest.model_copy(update={"jaeger_ui": jaeger_ui}))  # type: ignore[arg-type]
    if as_csv:
        text = (
            requests_csv(result.manifest.kind, result.records)
            if isinstance(result, Probe)
            else turns_csv(result.records)
        )
        # Excel reads UTF-8 only after a byte-order mark, which would confuse a script if none is needed.
        sys.stdout.buffer.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))
        raise typer.Exit(int(not all(verdict.met for verdict in presenting.judge(result, budgets))))
    terminal = Terminal(console.results())
    if isinstance(result, Run) and not as_json:
        terminal.turns(result.records)
    status = presenting.present(result, budgets, limits, as_json)
    if isinstance(result, Run) and not as_json:
        terminal.slowest_link(result, result.manifest.jaeger_ui)
    raise typer.Exit(status)
