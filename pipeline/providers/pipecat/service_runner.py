"""A Pipecat service in a small pipeline of its own, beside the call's.

In the call's own pipeline it would drop the tags that tie frames to an attempt, and a fallback could not
take over the turn that it had failed.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

from loguru import logger
from pipecat.frames.frames import ErrorFrame, Frame, InterruptionFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.utils.errors import ErrorCategory
from pipecat.workers.runner import WorkerRunner

from turnscope.core.audio_format import RATE
from turnscope.core.errors import InputError
from turnscope.core.failure import FailureKind, ServiceError
from turnscope.core.secrets import brief
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.providers.interfaces import Service
from turnscope.pipeline.providers.pipecat.vendors import ServiceFactory

_STOP_S = 0.5
# The least time between connections that are made ahead of a request.
_RECONNECT_S = 1.0
# A request that is cancelled after this share of its deadline was cancelled by it.
_HUNG_SHARE = 0.9


def _kind_of(error: ErrorFrame, started: bool) -> FailureKind:
    if error.category is ErrorCategory.CONNECTIVITY:
        return "dropped" if started else "unreachable"
    return "unknown" if error.category in (None, ErrorCategory.UNKNOWN) else "refused"


class _Outlet(DirectProcessor):
    def __init__(self, on_frame: Callable[[Frame], None]) -> None:
        super().__init__()
        self._on_frame = on_frame

    async def handle(self, frame: Frame) -> None:
        self._on_frame(frame)


class ServiceRunner:
    """One life of the service. After any error it is done with, and a new one takes its place."""

    def __init__(self, factory: ServiceFactory, on_frame: Callable[[Frame], None]) -> None:
        self.error: ServiceError | None = None
        self.made_at = time.monotonic()
        self.settled = asyncio.Event()
        # Clear while an interruption is on its way through, and the last request's frames may still come.
        self.quiet = asyncio.Event()
        self.quiet.set()
        self._on_frame = on_frame
        self._over = asyncio.Event()
        self._closing = AsyncExitStack()
        # Its errors go into the turn's record, so the log need not repeat them.
        with logger.contextualize(pipecat_adapter=True):
            self.service: Any = factory.build(self._closing)
            self.service.add_event_handler(
                "on_error", lambda _, error: self.fail(error.error, _kind_of(error, self.live))
            )
            self._worker = PipelineWorker(
                Pipeline([self.service, _Outlet(self._take)]),
                params=PipelineParams(
                    audio_in_sample_rate=RATE,
                    audio_out_sample_rate=RATE,
                    enable_metrics=True,
                    enable_usage_metrics=True,
                    send_initial_empty_metrics=False,
                ),
                enable_rtvi=False,
                enable_turn_tracking=False,
                idle_timeout_secs=None,
                cancel_timeout_secs=_STOP_S,
            )
            self._worker.add_event_handler("on_pipeline_started", lambda *_: self.settled.set())
            self.task = asyncio.create_task(self._run())

    @property
    def live(self) -> bool:
        return self.settled.is_set() and self.error is None

    async def send(self, *frames: Frame) -> None:
        await self._worker.queue_frames(frames)

    async def interrupt(self) -> None:
        self.quiet.clear()
        await self.send(InterruptionFrame())

    def fail(self, cause: object, kind: FailureKind = "dropped") -> None:
        if self.error is None:
            self.error = ServiceError(brief(cause).removeprefix("Unknown error occurred: "), kind)
            self._on_frame(ErrorFrame(str(self.error), exception=self.error))
            for event in (self.settled, self.quiet, self._over):
                event.set()

    def _take(self, frame: Frame) -> None:
        if isinstance(frame, InterruptionFrame):
            self.quiet.set()
        elif self.error is None and self.quiet.is_set():
            self._on_frame(frame)

    async def _run(self) -> None:
        async with self._closing:
            runner = WorkerRunner(handle_sigint=False)
            await runner.add_workers(self._worker)
            running = asyncio.create_task(runner.run())
            running.add_done_callback(lambda _: self.fail("the service stopped"))
            try:
                await self._over.wait()
            finally:
                await self._worker.cancel()
                while not (await asyncio.wait([running], timeout=2 * _STOP_S))[0]:
                    running.cancel()
                # Deepgram's service can outlive its pipeline when its socket drops, and go on reconnecting.
                while left := [task for task in runner.task_manager.current_tasks() if task.cancel()]:
                    await asyncio.wait(left, timeout=_STOP_S)


class PipecatServiceAdapter(Service):
    def __init__(self, factory: ServiceFactory) -> None:
        self._factory = factory
        self._connection: ServiceRunner | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._frames: asyncio.Queue[Frame] = asyncio.Queue()
        self._heard_at = 0.0

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[Self]:
        own = type(self)(self._factory)
        try:
            try:
                connection = own._connect()
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"{self._factory.settings.provider} cannot be set up: {brief(error)}. "
                    "Check its parameters."
                ) from None
            with suppress(TimeoutError):
                async with asyncio.timeout(self._factory.settings.timeout_ms / 1000):
                    await connection.settled.wait()
            yield own
        finally:
            if own._connection:
                own._connection.fail("the call ended")
            await asyncio.gather(*own._tasks)

    async def get_ready(self) -> None:
        connection = self._connection
        if connection and connection.error and time.monotonic() > connection.made_at + _RECONNECT_S:
            self._connect()

    def _on_frame(self, frame: Frame) -> None:
        self._frames.put_nowait(frame)

    def _connect(self) -> ServiceRunner:
        connection = self._connection = ServiceRunner(self._factory, self._on_frame)
        self._tasks.add(connection.task)
        connection.task.add_done_callback(self._tasks.discard)
        return connection

    async def _ready(self) -> ServiceRunner:
        connection = self._connection if self._connection and not self._connection.error else self._connect()
        await connection.settled.wait()
        await connection.quiet.wait()
        if connection.error:
            raise connection.error
        return connection

    @asynccontextmanager
    async def _request(self, *frames: Frame) -> AsyncIterator[ServiceRunner]:
        """Sends one request.

        Within it, `_next_frame` gives this request's frames. Leaving early cancels it at the server.
        """
        connection = await self._ready()
        self._frames, self._heard_at = asyncio.Queue(), time.monotonic()
        await connection.send(*frames)
        try:
            yield connection
        except BaseException:
            self._drop_if_hung(connection)
            await connection.interrupt()
            raise

    def _drop_if_hung(self, connection: ServiceRunner) -> None:
        """Ends a connection whose request met its deadline.

        Its socket may be dead, or its late answer taken for the next turn's.
        """
        if time.monotonic() - self._heard_at > _HUNG_SHARE * self._factory.settings.timeout_ms / 1000:
            connection.fail("it had stopped answering", "timeout")

    async def _next_frame(self) -> Frame:
        frame = await self._frames.get()
        self._heard_at = time.monotonic()
        if isinstance(frame, ErrorFrame):
            raise (
                frame.exception
                if isinstance(frame.exception, ServiceError)
                else ServiceError(frame.error, _kind_of(frame, True))
            )
        return frame
