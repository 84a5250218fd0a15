"""The tap for Pipecat 1.x: an observer of one worker."""

import os
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from pipecat.observers.base_observer import BaseObserver, FramePushed
from pipecat.observers.user_bot_latency_observer import UserBotLatencyObserver

from . import events
from .bot_settings import pipecat_settings
from .class_names import names_of
from .link import Link
from .loop_watch import watch_loop
from .pipecat_app import AppTimer, processors_around
from .pipecat_frames import FrameReader
from .variables import CALL_VARIABLE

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
        self._pipecats_figure = UserBotLatencyObserver()
        self._pipecats_figure.add_event_handler("on_latency_measured", self._on_pipecats_figure)

    async def on_push_frame(self, data: FramePushed) -> None:
        link = self._link or self._open(data.source)
        if link.ended.is_set():
            return
        with link.guard():
            at_ms, frame = self._epoch_ms + data.timestamp / 1e6, data.frame
            is_new = self._read(link, at_ms, data.source, frame, data.direction.name == "UPSTREAM")
            if is_new and type(frame).__name__ in _TIMED_BY_PIPECAT:
                await self._pipecats_figure.on_push_frame(data)

    async def cleanup(self) -> None:
        if self._link:
            self._link.ended.set()
        await super().cleanup()  # type: ignore[no-untyped-call]

    def _open(self, first: Any) -> Link:
        self._clock = first.get_clock()
        self._epoch_ms = (time.time_ns() - self._clock.get_time()) / 1e6
        link = self._link = Link(self._connect, "Pipecat", "pipecat-ai", self._now_ms)
        self._app = AppTimer(link, self._now_ms, lambda *pushed: self._read(link, self._now_ms(), *pushed))
        with link.guard():
            watch_loop(link, self._now_ms)
            for processor in processors_around(first):
                self._meet(link, self._now_ms(), processor)
        return link

    def _read(self, link: Link, at_ms: float, source: Any, frame: Any, upstream: bool = False) -> bool:
        """Says whether the frame was new."""
        if not self._reader.is_new(frame):
            return False
        for event in self._reader.read(at_ms, source, frame, upstream):
            link.send(event)
            if isinstance(event, events.VadStopped):
                self._app.on_silence(at_ms)
        return True

    def _now_ms(self) -> float:
        return float(self._epoch_ms + self._clock.get_time() / 1e6)

    def _meet(self, link: Link, at_ms: float, processor: Any) -> None:
        names = names_of(processor)
        self._app.meet(processor)
        self._reader.bridged |= "_BusEdgeProcessor" in names
        for seen in self._reader.services.meet(at_ms, processor):
            link.send(seen)
        if values := pipecat_settings(processor):
            link.send(events.SettingsSeen(at_ms, values))
        if "BaseOutputTransport" in names and (mixer := processor._params.audio_out_mixer):
            link.send(events.SettingsSeen(at_ms, {"audio_out_mixer": type(mixer).__name__}))
            if os.environ.get(CALL_VARIABLE):
                _mute(mixer)
        if names & {"LLMUserAggregator", "UserTurnProcessor"}:
            processor.add_event_handler("on_user_turn_stopped", self._on_turn_stopped)
            if "on_user_turn_inference_triggered" in processor._event_handlers:
                processor.add_event_handler("on_user_turn_inference_triggered", self._on_llm_asked)
        transport = getattr(processor, "_transport", None) if "BaseInputTransport" in names else None
        if transport and "on_client_disconnected" in transport._event_handlers:
            transport.add_event_handler("on_client_connected", self._on_joined)
            transport.add_event_handler("on_client_disconnected", self._on_left)
        if gate := getattr(processor, "_speculation_gate", None):
            self._see_through(link, processor, gate)

    def _see_through(self, link: Link, llm: Any, gate: Any) -> None:
        """Reads a speculative reply's frames as they are made. Pipecat holds them back or drops them."""
        process = gate.process

        def reading(frame: Any, direction: Any) -> Any:
            with link.guard():
                if gate.is_speculating and type(frame).__name__.startswith("LLM"):
                    self._read(link, self._now_ms(), llm, frame)
            return process(frame, direction)

        gate.process = reading

    def _on_joined(self, *_: object) -> None:
        if self._link:
            self._link.send(events.CallerJoined(self._now_ms()))

    def _on_left(self, *_: object) -> None:
        self._reader.forget_caller()
        if self._link:
            self._link.send(events.CallerLeft(self._now_ms()))

    def _on_llm_asked(self, aggregator: Any, strategy: Any, *_: object) -> None:
        self._reader.turns.note_request(aggregator, strategy, names_of(strategy))

    def _on_turn_stopped(self, aggregator: Any, strategy: Any, *_: object) -> None:
        if self._link:
            # A service can replace the turn strategies once it has started.
            self._link.send(events.SettingsSeen(self._now_ms(), pipecat_settings(aggregator)))
            self._link.send(
                self._reader.turns.explain(self._now_ms(), aggregator, strategy, names_of(strategy))
            )

    def _on_pipecats_figure(self, _observer: object, seconds: float) -> None:
        if self._link:
            self._link.send(events.LatencyReported(self._now_ms(), seconds * 1000))


def _mute(mixer: Any) -> None:
    """A test caller could not tell a background of voices from a reply. The mixer still does its work."""
    mix = mixer.mix

    async def without_background(audio: bytes) -> bytes:
        await mix(audio)
        return audio

    mixer.mix = without_background
