"""What the STT, LLM and TTS processors share: a provider, its deadline and its fallback."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

from pipecat.frames.frames import Frame

from turnscope.core.dialogue import Request
from turnscope.core.failure import Party, ServiceError
from turnscope.instrumentation.marks.kinds import Connected, Doubt, FallbackStart, Mark
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.frames import UNTIMED, FallbackFrame, NoteFrame, tag
from turnscope.pipeline.providers.deadlines import Ending, operation
from turnscope.pipeline.providers.interfaces import Service
from turnscope.pipeline.service_settings import ServiceSettings

S = TypeVar("S", bound=Service)


class ServiceProcessor(DirectProcessor, Generic[S]):
    """A processor around a service, and the fallback that does its work when it fails."""

    def __init__(self, name: Party, settings: ServiceSettings, primary: S, fallback: S | None) -> None:
        super().__init__()
        self._service = name
        self._primary = primary
        self._chain = [(primary, settings)]
        if fallback and settings.fallback:
            self._chain.append((fallback, settings.fallback))

    async def ask(
        self,
        request: Request,
        work: Callable[[S, Request, float], Awaitable[None]],
        used: Callable[[], dict[str, Any]] = dict,
    ) -> tuple[Ending, Request]:
        """Runs `work` on the primary, then on the fallback if that fails.

        `work` takes the timeout in ms. `used` gives what a primary that failed is still paid for.
        """
        service, settings = self._chain[request.fallback]
        section = self._service + (".fallback" if request.fallback else "")
        with operation(self._service, section, settings.timeout_ms) as ending:
            await work(service, request, settings.timeout_ms)
        while request.doubts:
            doubt = Doubt(at_ms=UNTIMED, until_ms=UNTIMED, reason=request.doubts.pop(0))
            await self.push_for(request, NoteFrame(), doubt)
        while request.connections_ms:
            took_ms = request.connections_ms.pop()
            connected = Connected(at_ms=UNTIMED, service=self._service, took_ms=took_ms, chunk=request.chunk)
            await self.push_for(request, NoteFrame(), connected)
        if ending.failure is None or request.fallback or len(self._chain) == 1:
            return ending, request
        handover = FallbackStart(
            at_ms=UNTIMED,
            service=self._service,
            failure=ending.failure,
            chunk=request.chunk,
            simulated=self._chain[1][1].provider == "sim",
            **used(),
        )
        await self.push_for(request, FallbackFrame(self._service), handover)
        return await self.ask(replace(request, fallback=True), work)

    async def push_for(self, request: Request, frame: Frame, mark: Mark | None = None) -> None:
        await self.push_frame(tag(frame, request.attempt, request.request_id, mark))

    def get_ready(self) -> None:
        self.spawn(self._get_ready())

    async def _get_ready(self) -> None:
        # Only ever a head start: the request itself reports a service that is down.
        with suppress(ServiceError, TimeoutError):
            await self._primary.get_ready()
