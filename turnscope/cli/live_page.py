"""`live --web`: one call after another, as the page asks for them."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from turnscope.browser.live_view import LiveView
from turnscope.browser.page_server import CallRequest, PageServer, serving_page
from turnscope.calls import tuning
from turnscope.calls.live import LiveCall
from turnscope.cli import console
from turnscope.cli.outputs import Outputs
from turnscope.cli.running import INTERRUPTED, Ending, Stopper, exit_now, hold_call
from turnscope.core.errors import InputError
from turnscope.instrumentation.telemetry.export import open_collectors
from turnscope.pipeline.stack import RealtimeStack, Stack
from turnscope.results.folders import first_free
from turnscope.results.writer import RunWriter
from turnscope.views.results import ResultView


class SeriesOutputs(Outputs):
    """For one run after another. The first takes --out, and the others take folders beside it."""

    # Told of each run's folder, and of the address of Jaeger.
    on_open: Callable[[Path, str | None], None]
    runs = 0

    def make_folder(self) -> Path:
        if not (self.runs and self.flags.out):
            return super().make_folder()
        first = self.flags.out.resolve()
        return first_free(first.with_name(f"{first.name}-{number}") for number in count(self.runs + 1))

    def open(
        self, details: Mapping[str, Any], on_failure: Callable[[], None] = lambda: None, length_ms: float = 0
    ) -> RunWriter:
        if self.runs:
            # A collector ends with its run. The metrics go on counting.
            collectors = open_collectors(self.flags.otlp, self.flags.zipkin)
            self.outlets = replace(self.outlets, collectors=collectors)
        writer = super().open(details, on_failure, length_ms)
        self.on_open(writer.folder, self._jaeger_ui)
        return writer


async def take_calls(call: LiveCall, outputs: SeriesOutputs, port: int, only_one: bool) -> int:
    """Gives the worst of the calls' exit statuses."""
    async with serving_page(port, call.settings.live.echo == "cancel", console.warn) as server:
        console.progress(f"Open {server.url} in a browser, and start the call there.")
        server.board.post("settings", fields=tuning.form_fields(call.settings), flags="")

        def progress(message: str) -> None:
            console.progress(message)
            server.board.say(f"{message}. A model's first use also downloads it, which can take minutes.")

        async with call.loaded(progress) as stack:
            server.board.say("")
            stopper = Stopper()
            series = _Series(call, stack, server, outputs, stopper)
            while not (stopper.signalled or (only_one and outputs.runs)):
                if request := await _next_request(server, stopper):
                    await series.take(request)
                    if not (stopper.signalled or only_one):
                        console.progress("Call again on the page. Ctrl-C ends the command.")
            await server.end()
            exit_now(max(series.statuses, default=INTERRUPTED))


async def _next_request(server: PageServer, stopper: Stopper) -> CallRequest | None:
    stopper.event.clear()
    request, stopped = server.next_request(), asyncio.create_task(stopper.event.wait())
    either: list[asyncio.Future[Any]] = [request, stopped]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    return None if request.cancel() else request.result()


class _Series:
    def __init__(
        self,
        call: LiveCall,
        stack: Stack | RealtimeStack,
        server: PageServer,
        outputs: SeriesOutputs,
        stopper: Stopper,
    ) -> None:
        self.statuses: list[int] = []
        self._call, self._first = call, call.settings
        self._stack, self._server, self._outputs, self._stopper = stack, server, outputs, stopper
        self._board = server.board
        # The number and folder of the last call in which someone spoke.
        self._voice: tuple[int, Path] | None = None
        server.on_stop = stopper.stop

    async def take(self, request: CallRequest) -> None:
        try:
            await self._hold(request)
        except InputError as error:
            console.warn(str(error), "Error")
            self._board.say(str(error), failed=True)
        if request.tab:
            await request.tab.close()

    async def _hold(self, request: CallRequest) -> None:
        outputs, tab, number = self._outputs, request.tab, self._outputs.runs + 1
        call = replace(self._call, settings=tuning.tuned(self._call.settings, request.changes))
        changes = tuning.differences(self._call.settings, call.settings)
        if tab:
            view = LiveView(self._board, number, None, changes)
            opening = call.in_browser(self._stack, tab, view)
        elif self._voice:
            view = LiveView(self._board, number, self._voice[0], changes)
            opening = call.replaying(self._stack, self._voice[1], view)
        else:
            raise InputError("No call has a turn to play again. Start a call, and say something.")
        outputs.on_open, outputs.on_turn = view.begin, view.add_turn
        async with opening as agent:
            try:
                ending = await hold_call(agent, outputs, self._stopper)
            except InputError:
                # Its run could not be written.
                self.statuses.append(2)
                outputs.runs += 1
                raise
        if not (run := ending.run):
            self.statuses += [] if tab and tab.left else [ending.status]
            self._board.say(ending.error or "", failed=True)
            return
        self.statuses.append(ending.status)
        self._call, outputs.runs = call, number
        if tab and run.records:
            self._voice = number, run.folder
        view.finish(run, ResultView(run, outputs.budgets).document, self._server.publish(run), ending.error)
        flags = tuning.as_flags(self._first, call.settings)
        self._board.post("settings", fields=tuning.form_fields(call.settings), flags=flags)
        self._board.say(
            f"{_cause(ending, request)} Call {number} is saved in {run.folder.resolve()}".strip(),
            failed=bool(ending.error),
        )


def _cause(ending: Ending, request: CallRequest) -> str:
    if request.tab and request.tab.left:
        return "The page was closed or reloaded, which ended the call."
    return ending.error or ""
