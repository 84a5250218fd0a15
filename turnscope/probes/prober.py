"""What each kind of probe has to do."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar

from turnscope.core.dialogue import Exchange, Request
from turnscope.net.http import Server
from turnscope.net.openai.client import OpenAIClient
from turnscope.probes.targets import Target


class Named(Protocol):
    @property
    def name(self) -> str: ...


_MAX_FLOWING_GAP_S = 0.5

Case = TypeVar("Case", bound=Named)


@dataclass
class ProbeAttempt:
    """One attempt. Its figures are filled in as they come, so that a failure keeps those that it reached."""

    request: Request
    # When it was due, as a time.perf_counter() value.
    start: float
    figures: dict[str, Any] = field(default_factory=dict)
    # It showed that the target must be asked in another way. It counts as a warm-up, and is sent again.
    was_trial: bool = False
    # When its last output came, and the longest wait between two outputs.
    output_at: float | None = None
    longest_gap_s: float | None = None

    @property
    def exchange(self) -> Exchange:
        return self.request.exchange

    @property
    def read_ms(self) -> float:
        """When the last bytes were read."""
        return self.ms(self.exchange.read_at)

    def ms(self, at: float | None = None) -> float:
        """The time since it was due. A stale connection is the client's affair, so that part is left out."""
        since_ms = ((time.perf_counter() if at is None else at) - self.start) * 1000
        return round(since_ms - (self.exchange.stale_ms or 0), 2)

    def note_output(self) -> None:
        now = time.perf_counter()
        if self.output_at is not None:
            self.longest_gap_s = max(self.longest_gap_s or 0, now - self.output_at)
        self.output_at = now

    @property
    def state(self) -> str:
        """What the server is doing, for a request that has run out of time. Keep-alives are no output."""
        if self.exchange.status is None:
            return "gave no response"
        if self.output_at is None or self.longest_gap_s is None:
            return "stalled"
        quiet_s = time.perf_counter() - self.output_at
        return "was still sending" if quiet_s < max(2 * self.longest_gap_s, _MAX_FLOWING_GAP_S) else "stalled"


class Prober(ABC, Generic[Case]):
    # A WebSocket is opened for each request, before its audio starts.
    reuses_connections = True

    def __init__(self, target: Target, client: OpenAIClient[Any] | Server) -> None:
        self.target = target
        self.server = client if isinstance(client, Server) else client.server
        self.connect_ahead, self.close = client.connect_ahead, client.close

    @abstractmethod
    async def ask(self, case: Case, attempt: ProbeAttempt) -> None:
        """Sends one request and times it. It raises ServiceError unless the whole answer came."""

    def learn_from(self, earlier: Self) -> None:
        """Takes over what the prober of an earlier level found out about the target."""

    def seconds_to_send(self, case: Case) -> float:
        """Added to the timeout."""
        return 0.0
