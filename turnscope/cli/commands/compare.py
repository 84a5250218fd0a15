"""turnscope compare"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from turnscope.cli import options
from turnscope.core.errors import InputError


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The run or probe from before.")],
    b: Annotated[Path, Argument(metavar="B", help="The one from after.")],
    margin: Annotated[
        float,
        Option("--margin", "--margin-ms", metavar="MS", min=0, help="A change up to this is no regression."),
    ] = 20,
    as_json: options.AsJson = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Where the page goes. Default: B/compare.html.")
    ] = None,
    markdown: options.Markdown = None,
) -> None:
    """Say whether B is slower than A, and in which stage. It exits 1 if so."""
    from turnscope.cli import console
    from turnscope.judging import compare as study
    from turnscope.views import document as documents
    from turnscope.views.comparison import comparison_document
    from turnscope.views.results import open_result
    from turnscope.views.text import plain

    before, after = open_result(a).for_comparison(), open_result(b).for_comparison()
    comparison = study.compare(before, after, margin)
    document, page = comparison_document(comparison), html or after.folder / "compare.html"
    if as_json:
        console.print_json(comparison.model_dump(mode="json"))
    else:
        documents.show(document, console.results())
    if markdown:
        documents.write_file(markdown, documents.markdown(document))
    try:
        documents.write_page(document, page)
        if not as_json:
            console.results().out(f"\nReport: {plain(str(page))}")
    except InputError as error:
        if html:
            raise
        console.warn(str(error))
    raise typer.Exit(int(comparison.regression))
