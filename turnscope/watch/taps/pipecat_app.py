"""Timing a Pipecat bot's own processors, and how far its VAD is behind the caller."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from . import events
from .class_names import names_of
from .link import Link

# A frame that is held for less than this is passed straight on.
_HELD_MS = 10
_BACKLOG_MS = 100
_ARRIVED = "_turnscope_arrived_ms"
_PLUMBING = {"AIService", "BaseInputTransport", "BaseOutputTransport", "BasePipeline", "LLMContextAggregator"}


def processors_around(first: Any) -> list[Any]:
    """Every processor of the pipeline that holds `first`, in order."""
    while first._prev is not None:
        first = first._prev
    found: list[Any] = []
    while first is not None:
        found += _within(first)
        first = first._next
    return found


def _within(processor: Any) -> Iterator[Any]:
    yield processor
    for inner in processor.processors:
        yield from _within(inner)


class AppTimer:
    def __init__(
        self, link: Link, clock: Callable[[], float], on_arrival: Callable[[Any, Any], object]
    ) -> None:
        self._link = link
        self._clock = clock
        self._on_arrival = on_arrival
        self._behind_ms, self._since_ms = 0.0, clock()
        # The time that each part has spent on the caller's audio, since the VAD last kept up.
        self._spent_ms: defaultdict[str, float] = defaultdict(float)

    def meet(self, processor: Any) -> None:
        names, module = names_of(processor), type(processor).__module__
        if "BaseInputTransport" in names:
            self._stamp_arrivals(processor)
            if audio_filter := processor._params.audio_in_filter:
                self._time(audio_filter, "filter")
        elif not names & _PLUMBING and not module.startswith(("pipecat.pipeline", "pipecat.bus")):
            self._time(processor, "process_frame")
        if vad := getattr(processor, "_vad_controller", None):
            self._see_backlog(vad)

    def on_silence(self, at_ms: float) -> None:
        if self._behind_ms > _BACKLOG_MS:
            # A part that is too slow for the audio works all the time.
            busy = (name for name, ms in self._spent_ms.items() if ms > (at_ms - self._since_ms) / 2)
            name = next(busy, "the pipeline's queues")
            self._link.send(events.AppWorked(at_ms, "backlog", name, self._behind_ms))

    def _stamp_arrivals(self, transport: Any) -> None:
        """The transport's own frame is pushed only after its queue and its filter."""
        push = transport.push_audio_frame

        async def stamping(frame: Any) -> None:
            with self._link.guard():
                setattr(frame, _ARRIVED, self._clock())
                self._on_arrival(transport, frame)
            await push(frame)

        transport.push_audio_frame = stamping

    def _see_backlog(self, vad: Any) -> None:
        process = vad.process_frame

        async def seeing(frame: Any) -> None:
            if (arrived_ms := getattr(frame, _ARRIVED, None)) is not None:
                self._behind_ms = self._clock() - arrived_ms
                if self._behind_ms < _BACKLOG_MS / 2:
                    self._spent_ms.clear()
                    self._since_ms = self._clock()
            await process(frame)

        vad.process_frame = seeing

    def _time(self, part: Any, method: str) -> None:
        original, name = getattr(part, method), type(part).__name__

        async def timed(given: Any, *arguments: Any, **options: Any) -> Any:
            start_ms = self._clock()
            try:
                return await original(given, *arguments, **options)
            finally:
                took_ms = self._clock() - start_ms
                if method == "filter" or hasattr(given, _ARRIVED):
                    self._spent_ms[name] += took_ms
                elif took_ms > _HELD_MS:
                    self._link.send(events.AppWorked(start_ms + took_ms, "processor", name, took_ms))

        setattr(part, method, timed)
