"""`live`: a person's call to our own agent, through this machine's devices or a browser's."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, replace

from turnscope.browser.live_view import LiveView
from turnscope.browser.page_server import serving_page
from turnscope.browser.transport import BrowserTransport
from turnscope.calls.agents import Agent, stack_details
from turnscope.config.settings import Settings
from turnscope.core.audio_format import Pcm
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.detection.silero import load_silero
from turnscope.instrumentation.detection.turn_detector import TurnDetector
from turnscope.instrumentation.marks.kinds import Mark
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.pipeline.call import run_call
from turnscope.pipeline.stack import RealtimeStack, Stack, open_stack
from turnscope.pipeline.transports.base import Transport
from turnscope.pipeline.transports.devices import choose_device
from turnscope.pipeline.transports.echo import GUARDS
from turnscope.pipeline.transports.live import LiveTransport
from turnscope.views.status import Status


class _Listening:
    """Stands between the call and its writer, and finds the caller's turns on a thread of its own."""

    def __init__(self, sink: CallSink) -> None:
        self._sink = sink
        self._turns = TurnDetector(sink.mark)
        self._thread = ThreadPoolExecutor(1, "turnscope-listener")
        self._failure: BaseException | None = None

    def start(self, epoch_ns: int) -> None:
        self._sink.start(epoch_ns)

    def mark(self, mark: Mark) -> None:
        self._thread.submit(self._turns.mark, mark).add_done_callback(self._note_failure)

    def audio(self, stereo: Pcm) -> None:
        self._sink.audio(stereo)
        self._thread.submit(self._turns.audio, stereo).add_done_callback(self._note_failure)

    def close(self) -> None:
        self._thread.shutdown()
        if self._failure:
            raise self._failure

    def _note_failure(self, done: Future[None]) -> None:
        self._failure = self._failure or done.exception()


@dataclass(frozen=True)
class LiveCall:
    settings: Settings
    seed: int
    duration_s: float | None
    progress: Callable[[str], None]
    warn: Callable[[str], None]
    # Shows the call's status for as long as it lasts.
    showing: Callable[[Status], AbstractContextManager[object]]

    @asynccontextmanager
    async def on_devices(self, microphone: str | None, speaker: str | None) -> AsyncIterator[Agent]:
        live = self.settings.live
        devices = choose_device("input", microphone), choose_device("output", speaker)
        try:
            guard = GUARDS[live.echo]()
        except ImportError:
            self.warn(
                "The echo canceller (pywebrtc-audio) is missing, so the call is half duplex: no barge-in."
            )
            guard = GUARDS["half_duplex"]()

        @contextmanager
        def connect(status: Status) -> Iterator[Transport]:
            self.progress(f"Listening on {devices[0].name}, speaking on {devices[1].name}. Ctrl-C hangs up.")
            yield LiveTransport(devices, guard, status, live.unreported_ms, self.duration_s)

        load_silero()
        async with open_stack(self.settings, self.seed, self.progress) as stack:
            yield self._agent(stack, connect)

    @asynccontextmanager
    async def in_browser(
        self, port: int, tell_turns_to: Callable[[Callable[[TurnRecord], None]], None]
    ) -> AsyncIterator[Agent]:
        live = self.settings.live
        # The browser does the cancelling.
        guard = GUARDS["off" if live.echo == "cancel" else live.echo]()

        @contextmanager
        def connect(status: Status) -> Iterator[Transport]:
            self.progress("The browser has joined. Hang up there, or with Ctrl-C.")
            following = asyncio.create_task(view.follow(status))
            try:
                yield BrowserTransport(tab, guard, status, live.unreported_ms, self.duration_s)
            finally:
                following.cancel()
            if tab.closed and not tab.hung_up:
                self.warn("The page was closed, which ended the call. All of it is saved.")

        load_silero()
        async with (
            serving_page(port, live.echo == "cancel", self.warn) as server,
            open_stack(self.settings, self.seed, self.progress) as stack,
        ):
            self.progress(f"Open {server.url} in a browser, and start the call there.")
            tab = await server.caller()
            view = LiveView(tab)
            tell_turns_to(view.add_turn)
            yield replace(self._agent(stack, connect), after=view.finish)

    def _agent(
        self, stack: Stack | RealtimeStack, connect: Callable[[Status], AbstractContextManager[Transport]]
    ) -> Agent:
        async def talk(sink: CallSink, stop: asyncio.Event, seed: int, gate: object = None) -> None:
            with closing(_Listening(sink)) as listening:
                status = Status(listening)
                with self.showing(status), connect(status) as transport:
                    await run_call(stack, transport, stop, stop_is_hang_up=True)

        details = {"command": "live", "seed": self.seed, **stack_details(stack.settings), **stack.details}
        return Agent(details, talk)
