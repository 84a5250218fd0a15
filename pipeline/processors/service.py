"""What the STT, LLM and TTS processors share: a provider, its deadline and its fallback."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Generic, TypeVar

from turnscope.instrumentation.marks.kinds import Kind
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.frames import FallbackFrame, tag
from turnscope.pipeline.providers.deadlines import Ending, operation
from turnscope.pipeline.providers.interfaces import Request, Service
from turnscope.pipeline.service_settings import ServiceSettings

S = TypeVar("S", bound=Service)


class ServiceProcessor(DirectProcessor, Generic[S]):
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
