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
    from turnscope.cli.presenting import open_result
    from turnscope.judging import compare as study
    from turnscope.results.probe import Probe
    from turnscope.views import document as documents
    from turnscope.views.comparison import comparison_document
    from turnscope.views.text import plain

    def side(path: Path) -> study.ComparedRun:
        result = open_result(path)
        doubts = ["it was cut short"] if result.manifest.status != "complete" else []
        if isinstance(result, Probe):
            total, groups = (
                result.summary.headline.removesuffix("_ms"),
                study.request_groups(result.manifest.kind, result.records),
            )
            return study.ComparedRun(result.folder, result.manifest, total, False, groups, doubts)
        doubts += result.manifest.health.reasons if result.manifest.health else []
        return study.ComparedRun(
            result.folder, result.manifest, "latency", True, study.turn_groups(result.records), doubts
        )

    before, after = side(a), side(b)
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
