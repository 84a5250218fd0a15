"""Comparing two stored results, showing that, and giving the exit status."""

from contextlib import suppress
from pathlib import Path

from turnscope.cli import console
from turnscope.cli.options import CompareFlags
from turnscope.core.errors import InputError
from turnscope.judging.compare import compare
from turnscope.results.manifest import REPORT
from turnscope.views import document as documents
from turnscope.views.comparison import comparison_document
from turnscope.views.results import open_for_comparison, open_result
from turnscope.views.text import plain


def compare_folders(a: Path, b: Path, flags: CompareFlags, page_in: Path | None = None) -> int:
    """The page goes in B, unless `page_in` or the flags name a place."""
    before, after = open_for_comparison(a), open_for_comparison(b)
    comparison = compare(before, after, flags.margin)
    page = flags.html or (page_in or after.folder) / "compare.html"
    document = comparison_document(comparison, page.parent)
    if flags.as_json:
        console.print_json(comparison.model_dump(mode="json"))
    else:
        documents.show(document, console.results())
    if flags.markdown:
        documents.write_file(flags.markdown, documents.markdown(document))
    for folder in (Path(one) for side in comparison.runs for one in side):
        if not (folder / REPORT).exists():
            with suppress(InputError):
                open_result(folder).write_page([])
    try:
        documents.write_page(document, page)
        if not flags.as_json:
            console.results().out(f"Report: {plain(str(page))}")
    except InputError as error:
        if flags.html:
            raise
        console.warn(str(error))
    return int(comparison.regression or (flags.strict and comparison.verdict == "inconclusive"))
