"""A call's summary, for Markdown."""

from turnscope.results.reader import Run
from turnscope.views import wording
from turnscope.views.advice import advice_section, judgement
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
    grade, verdict = judgement(run.records, summary)
    title, advice = wording.title(run.manifest, run.folder), advice_section(run.records, summary)
    return Document(title, verdict, [section], wording.caveats(run), grade, advice)
