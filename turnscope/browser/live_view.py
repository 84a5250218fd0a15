"""Puts one call on the page's board: the moment, each turn as it ends, and at last its result."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from turnscope.browser.board import Board
from turnscope.core.phrases import counted
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.summary import Summary, summarize
from turnscope.results.reader import Run
from turnscope.views.advice import judgement
from turnscope.views.document import Document
from turnscope.views.html.turn_data import turn_data
from turnscope.views.status import Status
from turnscope.views.wording import figure, jaeger_search

_EVERY_S = 0.1


class LiveView:
    def __init__(self, board: Board, number: int, replay_of: int | None, changes: Sequence[str]) -> None:
        self._board = board
        self._number, self._replay_of, self._changes = number, replay_of, changes
        self._title = f"Call {number}" + (f", a replay of call {replay_of}" if replay_of else "")
        self._records: list[TurnRecord] = []
        self._jaeger_ui: str | None = None

    def begin(self, folder: Path, jaeger_ui: str | None) -> None:
        self._jaeger_ui = jaeger_ui
        self._board.remove("now", "turn", "verdict")
        self._board.post("call", title=self._title, folder=str(folder.resolve()))
        self._board.enter("replaying" if self._replay_of else "talking")

    def add_turn(self, record: TurnRecord) -> None:
        """Called on the writer's thread, which does the arithmetic so that the audio's loop need not."""
        self._records.append(record)
        summary = summarize(self._records)
        grade, verdict = judgement(summary)
        self._board.post("turn", len(self._records), turn=turn_data(record, self._jaeger_ui))
        self._board.post("verdict", grade=grade, verdict=verdict, figures=_figures(summary))

    @contextmanager
    def following(self, status: Status, notes: Callable[[], list[str]] = list) -> Iterator[None]:
        def post() -> None:
            self._board.post("now", **asdict(status.now), notes=notes())

        async def follow() -> None:
            while True:
                post()
                await asyncio.sleep(_EVERY_S)

        task = asyncio.create_task(follow())
        try:
            yield
        finally:
            task.cancel()
            post()

    def finish(self, run: Run, document: Document, report: str | None, error: str | None) -> None:
        """`document` is its report's, whose headline also knows of budgets and failures."""
        summary, search = run.summary, jaeger_search(run, self._jaeger_ui)
        grade = "bad" if error else document.grade
        verdict = f"{self._title} ended with an error. {document.verdict}" if error else document.verdict
        self._board.post("verdict", grade=grade, verdict=verdict, figures=_figures(summary))
        self._board.post(
            "result",
            self._number,
            title=self._title,
            replay_of=self._replay_of,
            replayable=not self._replay_of and bool(run.records),
            grade=grade,
            verdict=document.verdict,
            figures=_figures(summary),
            stages={stage: figure(values, "p50") for stage, values in summary.stages.items() if values.n},
            changes=self._changes,
            error=error,
            notes=self._notes(run),
            folder=str(run.folder.resolve()),
            report=report,
            traces=search and search.every_turn(),
        )

    def _notes(self, run: Run) -> list[str]:
        """What makes its figures unlike another call's."""
        notes = list(run.manifest.notes)
        if self._replay_of and run.manifest.status == "stopped":
            notes.append("The replay was stopped before its end.")
        if doubted := run.summary.doubted_turns:
            notes.append(f"In doubt: {counted(doubted, 'turn')}. The report says why.")
        return notes


def _figures(summary: Summary) -> dict[str, str | int]:
    return {
        "median": figure(summary.answer_ms, "p50"),
        "p95": figure(summary.answer_ms, "p95"),
        "turns": summary.turns,
        "lost": summary.standings["lost"],
        "cut-offs": summary.early_reply_turns,
        "stop": figure(summary.stop_ms, "p50"),
    }
