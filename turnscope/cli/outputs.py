"""Where a new result goes: its folder, the collectors and the terminal."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from turnscope.cli import console
from turnscope.cli.options import OutputFlags
from turnscope.cli.presenting import present
from turnscope.core.errors import InputError, is_own_failure
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.telemetry.export import (
    open_collectors,
    resource_attributes,
)
from turnscope.judging.budgets import parse_budgets, stored_form
from turnscope.results.manifest import Manifest
from turnscope.results.reader import Run
from turnscope.results.writer import RunWriter, check_folder, make_folder
from turnscope.views.html.page_audio import MAX_EMBEDDED_S, PageAudio
from turnscope.views.results import CallView, ResultView
from turnscope.views.terminal import Terminal

# With the pipeline's own shutdown, a dead collector must leave Ctrl-C under 3 s.
_EXPORT_WAIT_S = 1.2


class Outputs:
    """Where a new result goes.

    Made first, so that a bad folder, address or budget is refused before any model loads.
    """

    def __init__(
        self,
        flags: OutputFlags,
        budgets: Mapping[str, float | str],
        probe: str | None = None,
        exports: bool = True,
    ) -> None:
        """Without `exports`, another process sends the traces, and the OTEL_* variables are its own."""
        check_folder(flags.out)
        for path in filter(None, (flags.junit, flags.markdown)):
            if path.is_dir():
                raise InputError(f"{path} is a folder. Give --junit and --markdown the name of a file.")
        self.flags = flags
        self.budgets = parse_budgets(budgets, flags.budget or (), probe)
        self.collectors = open_collectors(flags.otlp, flags.zipkin) if exports or flags.otlp else []
        self._jaeger_ui = flags.jaeger_ui or next(
            (collector.jaeger_ui for collector in self.collectors), None
        )
        self.console = console.results()
        self._terminal = Terminal(self.console)
        self._audio: PageAudio | None = None

    def described(self, details: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of run.json: `details`, and what the flags add."""
        return {
            **details,
            "settings": {**details["settings"], "budget": stored_form(self.budgets)},
            "resource": resource_attributes(),
            "trace_text": self.flags.trace_text,
            "jaeger_ui": self._jaeger_ui,
        }

    def make_folder(self) -> Path:
        return make_folder(self.flags.out)

    def open(
        self, details: Mapping[str, Any], on_failure: Callable[[], None] = lambda: None, length_ms: float = 0
    ) -> RunWriter:
        manifest = Manifest(**self.described(details))
        self._audio = PageAudio(embed=length_ms <= MAX_EMBEDDED_S * 1000)
        return RunWriter(
            self.make_folder(), manifest, self.collectors, self._show_turn, self._audio.add, on_failure
        )

    def conclude_call(self, run: Run) -> int:
        return self.conclude(CallView(run, self._audio))

    def conclude(self, view: ResultView) -> int:
        """Shows a new result, waits a moment for its traces to leave, and gives the exit status."""
        deadline = time.monotonic() + _EXPORT_WAIT_S
        failure = view.failure()
        status = present(view, self.budgets, self.flags, self.flags.as_json, failure)
        if is_own_failure(failure):
            console.warn(f"{failure}. This is a bug: TURNSCOPE_LOG=DEBUG shows its traceback.", "Error")
        for collector in self.collectors:
            collector.finish(deadline)
            if missing := collector.offered - collector.delivered:
                console.warn(
                    f"{missing} of {collector.offered} traces did not reach {collector.name}. "
                    f"When it is up, send them with: turnscope export {view.stored.folder}"
                )
        delivered = any(collector.delivered for collector in self.collectors)
        if delivered and not self.flags.as_json:
            view.show_link(self.console, self._jaeger_ui)
        return status

    def _show_turn(self, record: TurnRecord) -> None:
        if not self.flags.as_json:
            self._terminal.turn(record)
