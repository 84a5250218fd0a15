"""Giving a stored run's pages their links to the Jaeger that has just taken its traces."""

from contextlib import suppress
from pathlib import Path

from turnscope.cli import console
from turnscope.core.errors import InputError
from turnscope.judging.budgets import parse_budgets
from turnscope.results.call_set import CallSet
from turnscope.results.jaeger_address import keep_jaeger_ui
from turnscope.results.manifest import REPORT
from turnscope.results.opening import Result, open_result
from turnscope.results.probe import Probe
from turnscope.views.results import ResultView

# Stands beside a page that `report --timings-only` made, which must not get its voices and words back.
_TIMINGS_ONLY = ".timings-only"


def note_page_kind(result: Result, timings_only: bool) -> None:
    with suppress(OSError):
        if not timings_only:
            (result.folder / _TIMINGS_ONLY).unlink(missing_ok=True)
        for folder in _folders(result) if timings_only else ():
            (folder / _TIMINGS_ONLY).touch(0o600)


def _folders(result: Result) -> list[Path]:
    """Its own, after those of its calls that are whole runs."""
    calls = result.calls if isinstance(result, CallSet) else ()
    return [*(call.run.folder for call in calls if not call.entry), result.folder]


def link_pages(result: Result, ui: str) -> None:
    if isinstance(result, Probe):
        return
    for folder in _folders(result):
        if not (keep_jaeger_ui(folder, ui) and (folder / REPORT).exists()):
            continue
        try:
            linked = open_result(folder)
            # The page of a versus is a comparison.
            if linked.manifest.command != "versus" or not isinstance(linked, CallSet):
                budgets = parse_budgets(linked.manifest.settings.get("budget", {}), ())
                ResultView(linked, budgets, (folder / _TIMINGS_ONLY).exists()).write_pages()
        except InputError as error:
            console.warn(str(error))
