"""A waterfall for each turn, and the run's summary, within 80 columns."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.records.waterfall import WaterfallRow, waterfall
from turnscope.instrumentation.stats.percentiles import Percentiles
from turnscope.instrumentation.stats.summary import slowest
from turnscope.instrumentation.telemetry.jaeger import trace_link
from turnscope.results.manifest import REPORT
from turnscope.results.reader import Run
from turnscope.views import wording
from turnscope.views.advice import advice_section, judgement
from turnscope.views.document import Section, show_section
from turnscope.views.text import plain
from turnscope.views.wording import ms

_MAX_WIDTH = 100
_MAX_TURNS = 200
_STAGE_COLOURS = {
    "vad": "blue",
    "stt": "cyan",
    "turn": "yellow",
    "llm": "magenta",
    "tool": "red",
    "model": "magenta",
    "chunk": "bright_magenta",
    "tts": "green",
    "silence": "bright_green",
    "playout": "bright_blue",
}
_OUTCOME_COLOURS = {"answered": "green", "interrupted": "yellow", "unanswered": "red", "failed": "bold red"}


class Terminal:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._block = "#" if console.options.ascii_only else "█"

    @property
    def _width(self) -> int:
        return max(min(self._console.width, _MAX_WIDTH), 40)

    def turns(self, records: Sequence[TurnRecord]) -> None:
        for record in records[:_MAX_TURNS]:
            self.turn(record)
        if len(records) > _MAX_TURNS:
            self._print(
                [
                    Text(f"The first {_MAX_TURNS} of {len(records):,} turns; --csv has them all.", "dim"),
                    Text(),
                ]
            )

    def turn(self, record: TurnRecord, call: str = "") -> None:
        heading = Text.assemble(
            (f"{plain(call)}: " if call else "", "bold"),
            (f"Turn {record.turn}  ", "bold"),
            (word := wording.outcome_word(record), _OUTCOME_COLOURS.get(word, "dim")),
        )
        if record.latency_ms is not None:
            heading.append(f"  {ms(record.latency_ms)} ms", "bold")
        heading.append(
            " " * max(self._width - len(heading) - len(record.request_id), 2) + record.request_id, "dim"
        )
        lines = [heading]
        spoke = f"from {record.speech_start_ms / 1000:.2f} s to {record.speech_end_ms / 1000:.2f} s"
        lines += self._labelled(
            "  file    " if record.source else "  spoke   ", record.source or spoke, "dim"
        )
        said = "  caller  " if record.transcript else "  script  "
        lines += self._labelled(said, record.transcript or record.reference)
        cut = record.heard_text is not None and record.outcome == "interrupted"
        lines += self._labelled("  agent   ", f"{record.heard_text} [cut off]" if cut else record.reply)
        if record.stages.keys() != {"other"}:
            lines += [self._bar(record, row) for row in waterfall(record)]
        for remark in wording.turn_remarks(record):
            lines += self._labelled("  ", remark, "yellow")
        lines += self._labelled("  error   ", record.error, "red")
        self._print([*lines, Text()])

    def summary(self, run: Run, more: Sequence[Section] = (), pages: Sequence[Path] | None = None) -> None:
        summary = run.summary
        lines = []
        if summary.latency_ms.n:
            lines.append(Text(f"{'ms':<10}{'p50':>8} {'p95':>8} {'n':>6}", "bold"))
            for name, values in wording.waits(summary):
                total = name not in summary.stages
                lines.append(
                    self._row(name, values, bool(summary.simulated) if total else name in summary.simulated)
                )
                lines[-1].stylize("bold" if total else "")
            lines.append(Text())
        for name, fact in wording.summary_facts(summary):
            lines += self._labelled(f"{name:<17}", fact)
        if any("p95" in values.too_few for values in (summary.latency_ms, summary.stop_ms)):
            lines += self._labelled("", "* Too few samples to trust: p50 needs 3 and p95 needs 20.", "dim")
        for caveat in wording.caveats(run):
            lines += self._labelled("", caveat, "yellow")
        self._print([*lines, Text()])
        for section in more:
            show_section(section, self._console)
        self._print([*self._labelled("", judgement(run.records, summary)[1], "bold"), Text()])
        show_section(advice_section(run.records, summary), self._console)
        self._print(
            [
                Text(f"Report: {plain(str(page))}")
                for page in ([run.folder / REPORT] if pages is None else pages)
            ]
        )

    def slowest_link(self, run: Run, jaeger_ui: str | None) -> None:
        record = slowest(run.records) or next(iter(run.records), None)
        if record and jaeger_ui:
            title = "Slowest turn" if record.latency_ms is not None else "First turn"
            lines = [f"{title} ({record.turn}) in Jaeger:", trace_link(jaeger_ui, record.request_id)]
            if search := wording.jaeger_search(run, jaeger_ui):
                lines[:0] = ["The whole call in Jaeger:", search.every_turn()]
            self._print([Text(plain(line)) for line in lines])

    def _bar(self, record: TurnRecord, row: WaterfallRow) -> Text:
        label = f"  {row.stage:<8}{ms(row.ms):>6} ms "
        label += f"{'sim' if row.stage in record.simulated else '':<4}" if record.simulated else " "
        cells = self._width - len(label)
        scale = cells / (record.latency_ms or 1)
        start = min(round(row.start_ms * scale), cells - 1)
        bar = " " * start + self._block * max(round(row.end_ms * scale) - start, 1)
        return Text.assemble(label, (bar, _STAGE_COLOURS.get(row.stage, "white")))

    def _row(self, name: str, values: Percentiles, simulated: bool) -> Text:
        figures = "".join(
            f"{ms(getattr(values, p)):>8}{'*' if p in values.too_few else ' '}" for p in ("p50", "p95")
        )
        row = Text.assemble((f"{name:<10}", _STAGE_COLOURS.get(name, "")), f"{figures}{values.n:>6}")
        return row.append(("  simulated" if simulated else ""), "dim")

    def _labelled(self, label: str, text: str | None, style: str = "") -> list[Text]:
        if not text:
            return []
        wrapped = Text(plain(text), style).wrap(self._console, self._width - len(label))
        lines = [
            Text.assemble((" " * len(label) if index else label, "dim"), line)
            for index, line in enumerate(wrapped)
        ]
        for line in lines:
            line.rstrip()
        return lines

    def _print(self, lines: list[Text]) -> None:
        self._console.print(Text("\n").join(lines), soft_wrap=True)
