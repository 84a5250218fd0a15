"""The tap for Pipecat 1.x: an observer of one worker."""

import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from pipecat.observers.base_observer import BaseObserver, FramePushed
from pipecat.observers.user_bot_latency_observer import UserBotLatencyObserver

from . import events
from .bot_settings import pipecat_settings
from .link import Link
from .pipecat_frames import SERVICES, FrameReader, names_of, service_seen

# What Pipecat's own latency figure is made from.
_TIMED_BY_PIPECAT = {"VADUserStartedSpeakingFrame", "VADUserStoppedSpeakingFrame", "BotStartedSpeakingFrame"}


class PipecatObserver(BaseObserver):
    """Watches one worker. Its callbacks run late, from a queue, so times come from each frame's push."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        # Before Pipecat 1.12 this is ignored, and a frame is seen at every hop.
        super().__init__(observe_every_push=False)
        self._connect = connect
        self._link: Link | None = None
        self._reader = FrameReader()
        self._processors: set[Any] = set()
        self._pipecats_figure = UserBotLatencyObserver()
        self._pipecats_figure.add_event_handler("on_latency_measured", self._on_pipecats_figure)

    async def on_push_frame(self, data: FramePushed) -> None:
        link = self._link or self._open(data.source)
        if link.ended.is_set():
            return
        with link.guard():
            at_ms, frame = self._epoch_ms + data.timestamp / 1e6, data.frame
            if data.source not in self._processors:
                self._meet(link, at_ms, data.source)
            if self._reader.is_new(frame):
                for event in self._reader.read(at_ms, data.source, frame, data.direction.name == "UPSTREAM"):
                    link.send(event)
                if type(frame).__name__ in _TIMED_BY_PIPECAT:
                    await self._pipecats_figure.on_push_frame(data)

    async def cleanup(self) -> None:
        if self._link:
            self._link.ended.set()
        await super().cleanup()  # type: ignore[no-untyped-call]

    def _open(self, first: Any) -> Link:
        self._clock = first.get_clock()
        self._epoch_ms = (time.time_ns() - self._clock.get_time()) / 1e6
        self._link = Link(self._connect, "Pipecat", "pipecat-ai", self._now_ms)
        return self._link

    def _now_ms(self) -> float:
        return float(self._epoch_ms + self._clock.get_time() / 1e6)

    def _meet(self, link: Link, at_ms: float, processor: Any) -> None:
        self._processors.add(processor)
        names = names_of(processor)
        for base in names & SERVICES.keys():
            # Older versions do not say which services are speech to speech, but their names do.
            speaks = base == "LLMService" and any(
                word in type(processor).__name__ for word in ("Realtime", "Live", "Sonic")
            )
            link.send(service_seen(at_ms, "model" if speaks else SERVICES[base], processor))
        if values := pipecat_settings(processor):
            link.send(events.SettingsSeen(at_ms, values))
        if names & {"LLMUserAggregator", "UserTurnProcessor"}:
            processor.add_event_handler("on_user_turn_stopped", self._on_turn_stopped)
        transport = getattr(processor, "_transport", None) if "BaseInputTransport" in names else None
        if transport and "on_client_disconnected" in transport._event_handlers:
            transport.add_event_handler("on_client_connected", self._on_joined)
            transport.add_event_handler("on_client_disconnected", self._on_left)
        if gate := getattr(processor, "_speculation_gate", None):
            self._see_through(link, processor, gate)

    def _see_through(self, link: Link, llm: Any, gate: Any) -> None:
        """Reads a guess's frames as they are made, since Pipecat holds them back or drops them."""
        process = gate.process

        def reading(frame: Any, direction: Any) -> Any:
            with link.guard():
                if (
                    gate.is_speculating
                    and type(frame).__name__.startswith("LLM")
                    and self._reader.is_new(frame)
                ):
                    for event in self._reader.read(self._now_ms(), llm, frame):
                        link.send(event)
            return process(frame, direction)

        gate.process = reading

    def _on_joined(self, *_: object) -> None:
        if self._link:
            self._link.send(events.CallerJoined(self._now_ms()))

    def _on_left(self, *_: object) -> None:
        self._reader.forget_caller()
        if self._link:
            self._link.send(events.CallerLeft(self._now_ms()))

    def _on_turn_stopped(self, aggregator: Any, strategy: Any, *_: object) -> None:
        if self._link:
            explained = self._reader.turns.explain(aggregator, strategy, names_of(strategy))
            self._link.send(events.TurnExplained(self._now_ms(), *explained))

    def _on_pipecats_figure(self, _observer: object, seconds: float) -> None:
        if self._link:
            self._link.send(events.LatencyReported(self._now_ms(), seconds * 1000))
