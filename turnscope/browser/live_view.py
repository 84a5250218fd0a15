"""Keeps the live page up to date: the moment, each turn as it ends, and at last the report."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from turnscope.browser.tab import Tab
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.summary import summarize
from turnscope.results.manifest import REPORT
from turnscope.results.reader import Run
from turnscope.views.advice import judgement
from turnscope.views.html.turn_data import turn_data
from turnscope.views.status import Status
from turnscope.views.wording import figure

_EVERY_S = 0.1
_LAST_WORDS_S = 5.0


class LiveView:
    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._records: list[TurnRecord] = []
        self._untold: list[dict[str, Any]] = []

    def add_turn(self, record: TurnRecord) -> None:
        """Called on the writer's thread, which does the arithmetic so that the audio's loop need not."""
        self._records.append(record)
        summary = summarize(self._records)
        grade, verdict = judgement(summary)
        figures = {
            "median": figure(summary.answer_ms, "p50"),
            "p95": figure(summary.answer_ms, "p95"),
            "turns": summary.turns,
            "lost": summary.standings["lost"],
            "cut-offs": summary.early_reply_turns,
            "stop": figure(summary.stop_ms, "p50"),
        }
        self._untold.append(
            {
                "type": "turn",
                "turn": turn_data(record),
                "figures": figures,
                "grade": grade,
                "verdict": verdict,
            }
        )

    async def follow(self, status: Status) -> None:
        while True:
            await self._tab.tell({"type": "now", **asdict(status.now)})
            await self._tell_turns()
            await asyncio.sleep(_EVERY_S)

    async def finish(self, run: Run) -> None:
        """The page is given the whole report, so that it can open it after this process has gone."""
        page = run.folder.resolve() / REPORT
        report = page.read_text("utf-8") if page.exists() else None
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS_S):
                await self._tell_turns()
                await self._tab.tell({"type": "ended", "folder": str(page.parent), "report": report})
                await self._tab.close()

    async def _tell_turns(self) -> None:
        while self._untold:
            await self._tab.tell(self._untold.pop(0))
