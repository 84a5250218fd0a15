"""What our Pipecat processors share."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from pipecat.frames.frames import Frame, InputAudioRawFrame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor

from turnscope.core.secrets import hide
from turnscope.instrumentation.marks.kinds import Kind
from turnscope.pipeline.frames import FallbackFrame
from turnscope.pipeline.mark_observer import tag
from turnscope.pipeline.providers.interfaces import Request, Service, ServiceError
from turnscope.pipeline.providers.settings import ServiceSettings

T = TypeVar("T")
S = TypeVar("S", bound=Service)

_CLEANUP_S = 0.5


class Stage(FrameProcessor):
    """A processor with no queues: a frame crosses the whole pipeline before the next one starts.

    That fixes the order of events, and an interruption reaches the playout at once. In return
    `handle` must never wait: slow work goes to `spawn`.
    """

    def __init__(self) -> None:
        super().__init__(enable_direct_mode=True)
        self._spawned: set[asyncio.Task[None]] = set()

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        # A frame is passed on first, so that a cause always comes before its effects.
        if type(frame) is not InputAudioRawFrame:
            await super().process_frame(frame, direction)
            await self.push_frame(frame, direction)
        elif isinstance(following := self.next, Stage):
            # Observers saw this audio enter. Telling them of every hop too would triple a call's CPU.
            await following.process_frame(frame, direction)
        await self.handle(frame, direction)

    async def handle(self, frame: Frame, direction: FrameDirection) -> None:
        raise NotImplementedError

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._spawned.add(task)
        task.add_done_callback(self._spawned.discard)
        return task

    def abandon(self, task: asyncio.Task[None] | None) -> None:
        """Cancel on the loop's next pass, so that a task that has not begun still reports its end."""
        if task and not task.done():
            task.get_loop().call_soon(lambda: task.cancelling() or task.cancel())

    async def cleanup(self) -> None:
        for task in self._spawned:
            task.cancel()
        if self._spawned:
            await asyncio.wait(self._spawned, timeout=_CLEANUP_S)
        await super().cleanup()  # type: ignore[no-untyped-call]


@dataclass
class Ending:
    """How a service's operation ended, as its end mark gives it."""

    status: str = "ok"
    error: str | None = None


@contextmanager
def operation(service: str, timeout_ms: float, fallback: bool = False) -> Iterator[Ending]:
    """Absorbs a failure or a cancellation into the ending, so that the end frame is always pushed."""
    ending, service = Ending(), service + ".fallback" * fallback
    try:
        yield ending
    except asyncio.CancelledError:
        ending.status = "cancelled"
    except TimeoutError:
        ending.status = "failed"
        ending.error = f"{service} timed out: no output for {timeout_ms:g} ms ({service}.timeout_ms)"
    except Exception as error:
        cause = error if isinstance(error, ServiceError) else f"{type(error).__name__}: {error}"
        ending.status, ending.error = "failed", hide(f"{service} failed: {cause}")


class ServiceStage(Stage, Generic[S]):
    """A stage around a service, and the fallback that does its work when it fails."""

    def __init__(self, name: str, settings: ServiceSettings, primary: S, fallback: S | None) -> None:
        super().__init__()
        self._service = name
        self._primary = primary
        self._chain = [(primary, settings)]
        if fallback and settings.backup:
            self._chain.append((fallback, settings.backup))

    async def ask(
        self,
        request: Request,
        work: Callable[[S, Request, float], Awaitable[None]],
        used: Callable[[], dict[str, Any]] = dict,
    ) -> tuple[Ending, Request]:
        """`work` takes the timeout in ms. `used` gives what a primary that failed is still paid for."""
        service, settings = self._chain[request.fallback]
        with operation(self._service, settings.timeout_ms, request.fallback) as ending:
            await work(service, request, settings.timeout_ms)
        if ending.error is None or request.fallback or len(self._chain) == 1:
            return ending, request
        simulated = self._chain[1][1].provider == "sim"
        details: dict[str, Any] = {
            "service": self._service,
            "cause": ending.error,
            "chunk": request.chunk,
            "simulated": simulated,
        }
        frame = tag(
            FallbackFrame(self._service),
            request.attempt,
            request.request_id,
            Kind.FALLBACK,
            **details,
            **used(),
        )
        await self.push_frame(frame)
        return await self.ask(replace(request, fallback=True), work)

    def get_ready(self) -> None:
        self.spawn(self._primary.get_ready())


async def with_deadline(stream: AsyncGenerator[T], timeout_ms: float) -> AsyncGenerator[T]:
    """The deadline is on each output, since keep-alive bytes would satisfy a socket's own timeout."""
    async with aclosing(stream):
        while True:
            try:
                async with asyncio.timeout(timeout_ms / 1000):
                    item = await anext(stream)
            except StopAsyncIteration:
                return
            yield item
