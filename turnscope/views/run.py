"""A call's summary, for Markdown."""

from turnscope.results.reader import Run
from turnscope.views import wording
from turnscope.views.document import Document, Paragraph, Section, Table
from turnscope.views.wording import figure

_MAX_DOUBTS = 20


def run_document(run: Run) -> Document:
    summary = run.summary
    rows = [
        [name, figure(values, "p50"), figure(values, "p95"), str(values.n)]
        for name, values in wording.waits(summary)
    ]
    facts = [Paragraph(f"{name}: {fact}") for name, fact in wording.summary_facts(summary)]
    doubts = [
        Paragraph(f"Turn {record.turn} is in doubt: {doubt}", "caveat")
        for record in run.records
        for doubt in record.doubts
    ]
    section = Section(
        "Latency",
        [
            Table(["ms", "p50", "p95", "n"], rows),
            Paragraph(wording.TOO_FEW, "quiet"),
            *facts,
            *doubts[:_MAX_DOUBTS],
        ],
    )
    verdict = (
        wording.largest_stage_sentence(summary)
        or f"The median latency is {figure(summary.latency_ms, 'p50')} ms."
    )
    return Document(wording.title(run.manifest, run.folder), verdict, [section], wording.caveats(run))
