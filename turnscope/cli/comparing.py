"""Comparing two stored results, showing that, and giving the exit status."""

from contextlib import suppress
from pathlib import Path

from turnscope.cli import console
from turnscope.cli.options import CompareFlags
from turnscope.core.errors import InputError
from turnscope.judging.compare import compare
from turnscope.judging.samples import compared
from turnscope.results.folders import write_output, write_whole
from turnscope.results.manifest import REPORT
from turnscope.results.opening import open_result
from turnscope.views import document as documents
from turnscope.views.comparison import comparison_document
from turnscope.views.results import ResultView
from turnscope.views.text import plain


def compare_folders(a: Path, b: Path, flags: CompareFlags, page_in: Path | None = None) -> int:
    """The page goes in B, unless `page_in` or the flags name a place."""
    before, after = open_result(a), open_result(b)
    comparison = compare(compared(before), compared(after), flags.margin)
    page = flags.html or (page_in or after.folder) / "compare.html"
    document = comparison_document(comparison, page.parent)
    if flags.as_json:
        console.print_json(comparison.model_dump(mode="json"))
    else:
        documents.show(document, console.results())
    if flags.markdown:
        write_output(flags.markdown, documents.markdown(document))
    for result in (before, after):
        with suppress(InputError):
            if not (result.folder / REPORT).exists():
                ResultView(result).write_pages()
    try:
        (write_output if flags.html else write_whole)(page, documents.page(document))
        if not flags.as_json:
            console.results().out(f"Report: {plain(str(page))}")
    except InputError as error:
        if flags.html:
            raise
        console.warn(str(error))
    return comparison.status
