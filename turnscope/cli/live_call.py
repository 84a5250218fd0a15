"""`live`: a person's call to our own agent, through this machine's devices or a browser's."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import dataclass
from typing import Any

from rich.live import Live

from turnscope.browser.live_view import LiveView
from turnscope.browser.page_server import serving_page
from turnscope.calls.agents import Agent, stack_details
from turnscope.cli import console
from turnscope.cli.outputs import Outputs
from turnscope.config.settings import Settings
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.detection.caller_turn_sink import CallerTurnSink
from turnscope.instrumentation.detection.silero import load_silero
from turnscope.pipeline.call import run_call
from turnscope.pipeline.stack import RealtimeStack, Stack, open_stack
from turnscope.pipeline.transports.base import Transport
from turnscope.pipeline.transports.browser import BrowserTransport
from turnscope.pipeline.transports.devices import choose_device
from turnscope.pipeline.transports.echo import GUARDS
from turnscope.pipeline.transports.live import LiveTransport
from turnscope.views.status import Status

_IN_BROWSER = (
    "Timed by a browser's audio clock and the delays that it reports. Any that it does not report, as of a "
    "Bluetooth headset, is missing unless live.unreported_ms gives it."
)


@dataclass(frozen=True)
class LiveCall:
    settings: Settings
    seed: int
    duration_s: float | None
    outputs: Outputs

    @asynccontextmanager
    async def on_devices(self, microphone: str | None, speaker: str | None) -> AsyncIterator[Agent]:
        live, devices = (
            self.settings.live,
            (choose_device("input", microphone), choose_device("output", speaker)),
        )
        try:
            guard = GUARDS[live.echo]()
        except ImportError:
            console.warn(
                "The echo canceller (pywebrtc-audio) is missing, so the call is half duplex: no barge-in."
            )
            guard = GUARDS["half_duplex"]()

        def connect(status: Status) -> Transport:
            console.progress(
                f"Listening on {devices[0].name}, speaking on {devices[1].name}. Ctrl-C hangs up."
            )
            return LiveTransport(devices, guard, status, live.unreported_ms, self.duration_s)

        async def talk(sink: CallSink, stop: asyncio.Event, seed: int, gate: object = None) -> None:
            await self._talk(stack, sink, stop, connect)

        load_silero()
        async with open_stack(self.settings, self.seed, console.progress) as stack:
            yield Agent(self._details(stack), talk)

    @asynccontextmanager
    async def in_browser(self, port: int) -> AsyncIterator[Agent]:
        live, following = self.settings.live, list[asyncio.Task[None]]()
        # The browser does the cancelling.
        guard = GUARDS["off" if live.echo == "cancel" else live.echo]()

        def connect(status: Status) -> Transport:
            console.progress("The browser has joined. Hang up there, or with Ctrl-C.")
            following.append(asyncio.create_task(view.follow(status)))
            return BrowserTransport(tab, guard, status, live.unreported_ms, self.duration_s)

        async def talk(sink: CallSink, stop: asyncio.Event, seed: int, gate: object = None) -> None:
            try:
                await self._talk(stack, sink, stop, connect)
            finally:
                for task in following:
                    task.cancel()
            if tab.closed and not tab.hung_up:
                console.warn("The page was closed, which ended the call. All of it is saved.")

        load_silero()
        async with (
            serving_page(port, live.echo == "cancel", console.warn) as server,
            open_stack(self.settings, self.seed, console.progress) as stack,
        ):
            console.progress(f"Open {server.url} in a browser, and start the call there.")
            tab = await server.caller()
            view = LiveView(tab)
            self.outputs.on_turn = view.add_turn
            yield Agent(self._details(stack, _IN_BROWSER), talk, view.finish)

    def _details(self, stack: Stack | RealtimeStack, *notes: str) -> dict[str, Any]:
        details = {"command": "live", "seed": self.seed, **stack_details(stack.settings), **stack.details}
        return details | {"notes": [*stack.details.get("notes", ()), *notes]}

    async def _talk(
        self,
        stack: Stack | RealtimeStack,
        sink: CallSink,
        stop: asyncio.Event,
        connect: Callable[[Status], Transport],
    ) -> None:
        screen = self.outputs.console
        with closing(CallerTurnSink(sink)) as listening:
            status = Status(listening)
            shown = screen.is_terminal and not self.outputs.flags.as_json
            with (
                Live(status, console=screen, refresh_per_second=8, transient=True) if shown else nullcontext()
            ):
                await run_call(stack, connect(status), stop, stop_is_hang_up=True)
