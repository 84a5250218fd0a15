"""What each kind of probe has to do."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from turnscope.pipeline.providers.http import Exchange, Server
from turnscope.pipeline.providers.interfaces import Request


class Named(Protocol):
    @property
    def name(self) -> str: ...


Case = TypeVar("Case", bound=Named)


@dataclass
class ProbeAttempt:
    """One attempt. Its figures are filled in as they come, so that a failure keeps those that it reached."""

    request: Request
    # When it was due, as a time.perf_counter() value.
    start: float
    exchange: Exchange = field(default_factory=Exchange)
    figures: dict[str, Any] = field(default_factory=dict)

    def ms(self, at: float | None = None) -> float:
        return round(((time.perf_counter() if at is None else at) - self.start) * 1000, 2)


class Prober(ABC, Generic[Case]):
    server: Server
    # A WebSocket is opened for each request, before its audio starts.
    reuses_connections = True

    @abstractmethod
    async def ask(self, case: Case, attempt: ProbeAttempt) -> None:
        """Sends one request and times it. It raises ServiceError unless the whole answer came."""

    def seconds_to_send(self, case: Case) -> float:
        """Added to the timeout."""
        return 0.0
