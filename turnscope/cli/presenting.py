"""Showing a result, and writing the files that the flags ask for."""

from turnscope.cli import console
from turnscope.cli.options import BudgetFlags
from turnscope.core.errors import InputError
from turnscope.results.folders import write_output
from turnscope.results.manifest import REPORT
from turnscope.results.opening import Result
from turnscope.results.probe import Probe
from turnscope.views import document as documents
from turnscope.views.html.page_audio import PageAudio
from turnscope.views.results import ResultView
from turnscope.views.terminal import Terminal
from turnscope.views.text import plain


def present(view: ResultView, flags: BudgetFlags, as_json: bool, audio: PageAudio | None = None) -> None:
    page = view.result.folder / REPORT
    try:
        view.write_pages(audio)
    except InputError as error:
        console.warn(str(error))
    if as_json:
        console.print_json(view.to_json())
    else:
        documents.show(view.document, console.results())
        console.results().out(f"Report: {plain(str(page))}")
    write_verdict(view, flags)


def write_verdict(view: ResultView, flags: BudgetFlags) -> None:
    if flags.junit:
        write_output(flags.junit, view.junit())
    if flags.markdown:
        write_output(flags.markdown, documents.markdown(view.document))


def show_link(result: Result, jaeger_ui: str | None) -> None:
    """Prints where to start looking in Jaeger."""
    if not isinstance(result, Probe):
        Terminal(console.results()).slowest_link(result, jaeger_ui)
