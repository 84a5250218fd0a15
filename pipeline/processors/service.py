"""What the STT, LLM and TTS processors share: a provider, its deadline and its fallback."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

from turnscope.core.dialogue import Exchange, Request
from turnscope.core.failure import Party, ServiceError
from turnscope.core.notices import notify
from turnscope.instrumentation.marks.kinds import Connected, Doubt, FallbackStart
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.frames import UNTIMED
from turnscope.pipeline.providers.deadlines import Ending, operation
from turnscope.pipeline.providers.interfaces import Service
from turnscope.pipeline.stack import Stack

_MAX_UNREMARKED_STALE_MS = 20
S = TypeVar("S", bound=Service)


class ServiceProcessor(DirectProcessor, Generic[S]):
    """A processor around a service, and the fallback that does its work when it fails."""

    def __init__(self, name: Party, stack: Stack) -> None:
        super().__init__()
        self._service = name
        self._chain = stack.chain(name)
        self._primary: S = self._chain[0][0]

    async def ask(
        self,
        request: Request,
        work: Callable[[S, Request, float], Awaitable[None]],
        used: Callable[[], dict[str, Any]] = dict,
    ) -> tuple[Ending, Request]:
        """Runs `work` on the primary, then on the fallback if that fails.

        `work` takes the timeout in ms. `used` gives what a primary that failed is still paid for.
        """
        service, settings, section = self._chain[request.fallback]
        request = replace(request, doubts=[], exchange=Exchange())
        with operation(self._service, section, settings.timeout_ms) as ending:
            await work(service, request, settings.timeout_ms)
        await self._note_way(request, section)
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
        await self.send(request, handover)
        return await self.ask(replace(request, fallback=True), work)

    async def _note_way(self, request: Request, section: str) -> None:
        """Marks what a request met on its way."""
        if (stale_ms := request.exchange.stale_ms) is not None:
            notify(
                f"The server of {section} closes kept connections unannounced. "
                "A request that meets one is sent on a new one."
            )
            if stale_ms > _MAX_UNREMARKED_STALE_MS:
                request.doubts.append(
                    f"{stale_ms:.0f} ms of the wait went on a kept connection that the server of {section} "
                    "had closed, before the request was sent on a new one."
                )
        for reason in request.doubts:
            await self.send(request, Doubt(at_ms=UNTIMED, until_ms=UNTIMED, reason=reason))
        if took_ms := request.exchange.connect_ms:
            connected = Connected(at_ms=UNTIMED, service=self._service, took_ms=took_ms, chunk=request.chunk)
            await self.send(request, connected)

    def get_ready(self) -> None:
        self.spawn(self._get_ready())

    async def _get_ready(self) -> None:
        # Only ever a head start: the request itself reports a service that is down.
        with suppress(ServiceError, TimeoutError):
            await self._primary.get_ready()
