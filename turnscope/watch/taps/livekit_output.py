"""What a LiveKit session's audio output plays."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from . import events
from .link import Link, now_ms
from .wrapping import after


class OutputTap:
    def __init__(self, link: Link, on_frame: Callable[[float, Any], None]) -> None:
        self.link = link
        self._on_frame = on_frame
        self._sinks: WeakSet[Any] = WeakSet()
        self._playing = self._paused = False
        # A sink that is paused before a reply begins only queues it, and it may never sound.
        self._queued: list[Any] = []

    def listen(self, sink: Any) -> None:
        """Listens at the last sink of the chain, which is the one that plays."""
        while sink is not None and sink.next_in_chain is not None:
            sink = sink.next_in_chain
        if sink is None or sink in self._sinks:
            return
        self._sinks.add(sink)
        after(self, sink, "capture_frame", self._on_captured)
        after(self, sink, "clear_buffer", lambda at_ms: self._stop(events.Interrupted(at_ms)))
        after(self, sink, "pause", lambda at_ms: self._hold(at_ms, True))
        after(self, sink, "resume", lambda at_ms: self._hold(at_ms, False))
        sink.on("playback_finished", lambda _: self._stop(events.PlaybackStopped(now_ms())))

    def _on_captured(self, at_ms: float, frame: Any) -> None:
        self._on_frame(at_ms, frame)
        if self._paused and not self._playing:
            self._queued.append(frame)
        else:
            self._play(at_ms, frame)

    def _play(self, at_ms: float, frame: Any) -> None:
        if not self._playing:
            self._playing = True
            self.link.send(events.PlaybackStarted(at_ms))
        self.link.send(events.AgentAudio(at_ms, bytes(frame.data), frame.sample_rate, frame.num_channels))

    def _hold(self, at_ms: float, paused: bool) -> None:
        self._paused = paused
        self.link.send(events.PlaybackHeld(at_ms, paused))
        while self._queued and not paused:
            self._play(at_ms, self._queued.pop(0))

    def _stop(self, event: events.TapEvent) -> None:
        if self._playing or self._queued:
            self._playing, self._queued = False, []
            self.link.send(event)
