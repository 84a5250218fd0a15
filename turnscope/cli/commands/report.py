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
    timings_only: Annotated[
        bool, Option("--timings-only", help="Make the page without the call's voices and words.")
    ] = False,
    limits: options.BudgetFlags,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="A settings file whose budgets to check.")
    ] = None,
    jaeger_ui: options.JaegerUi = None,
) -> None:
    """Show a stored run again, and check its budgets. It exits as the run did."""

    from dataclasses import replace

    from turnscope.cli import console, presenting
    from turnscope.cli.jaeger_links import note_page_kind
    from turnscope.judging.budgets import parse_budgets
    from turnscope.results.jaeger_address import keep_jaeger_ui
    from turnscope.results.opening import SIDES, open_result
    from turnscope.results.probe import Probe
    from turnscope.results.reader import Run
    from turnscope.views.results import ResultView
    from turnscope.views.terminal import Terminal

    # Nothing here makes cycles, and looking for them among a long run's records would double the time.
    gc.disable()
    if as_json and as_csv:
        raise InputError("--json and --csv both write to standard output. Choose one.")
    result = open_result(folder)
    manifest = result.manifest
    if timings_only and (as_json or isinstance(result, Probe) or manifest.command == "versus"):
        raise InputError("--timings-only makes a page of calls. Name their folder, and leave out --json.")
    if manifest.command == "versus" and not as_csv:
        from turnscope.cli.comparing import compare_folders

        if limits.budget or limits.junit or config:
            raise InputError(f"{folder} holds a versus. For budgets, name one side, such as {folder / 'b'}.")
        flags = options.CompareFlags(
            **manifest.settings.get("compare", {}), as_json=as_json, markdown=limits.markdown
        )
        raise typer.Exit(
            compare_folders(result.folder / SIDES[0], result.folder / SIDES[1], flags, result.folder)
        )
    stored = {} if limits.budget else manifest.settings.get("budget", {})
    if config:
        from turnscope.config.loading import budgets_in

        stored = budgets_in(config)
    probe = (result.manifest.kind, result.summary.headline) if isinstance(result, Probe) else (None, None)
    budgets = parse_budgets(stored, limits.budget or (), *probe)
    if jaeger_ui:
        keep_jaeger_ui(result.folder, jaeger_ui)
        result = replace(result, manifest=manifest.model_copy(update={"jaeger_ui": jaeger_ui}))  # type: ignore[arg-type]
    view = ResultView(result, budgets, timings_only)
    result = view.result
    if not as_csv:
        note_page_kind(result, timings_only)
    if as_csv:
        text = view.csv()
        # Excel reads UTF-8 only after a byte-order mark, which would confuse a script if none is needed.
        sys.stdout.buffer.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))
        presenting.write_verdict(view, limits)
    elif as_json:
        presenting.present(view, limits, as_json)
    else:
        Terminal(console.results()).turns(result.records if isinstance(result, Run) else ())
        presenting.present(view, limits, as_json)
        presenting.show_link(result, result.manifest.jaeger_ui)
    raise typer.Exit(view.verdict.status)
