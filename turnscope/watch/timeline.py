"""One watched call's events, turned into marks and audio. It works a second behind the bot."""

from bisect import insort
from collections import deque

import numpy as np

from turnscope.core.audio_format import FRAME, SAMPLES_PER_MS, Pcm
from turnscope.core.failure import Failure
from turnscope.core.resampling import MonoStream
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.marks.kinds import CallEnd
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.reply_audio import duration_ms
from turnscope.watch.taps.events import CallerAudio, Description, TapEvent
from turnscope.watch.tracker import Tracker

# Long enough to tell audio that is only late from audio that was never sent.
_BEHIND_MS = 1000
# The transport reports the agent's audio after it has sent it, so call.wav is written this much later still.
_AUDIO_BEHIND_MS = 200
_SLIP_MS = 20
# A worker that gets no audio is no call, so what it does is kept only this long.
_KEEP_MS = 30_000


class Timeline:
    """The call starts with the caller's first audio, and its sink is started only then."""

    def __init__(self, framework: str, sink: CallSink) -> None:
        self._sink = sink
        self._stereo = StereoRecorder(sink)
        self._tracker = Tracker(sink.mark, self._stereo, framework)
        self._events: list[TapEvent] = []
        # Each piece of the caller's audio, and where its arrival puts the start of the call.
        self._arrivals: deque[tuple[Pcm, float]] = deque()
        self._stream = MonoStream()
        self._origin_ms = self._received_ms = self._slipped_ms = 0.0
        self._caller = np.zeros(0, np.int16)
        self.started = False

    @property
    def working(self) -> bool:
        return self._tracker.replying

    def add(self, event: TapEvent) -> None:
        if isinstance(event, CallerAudio):
            self._received_ms += duration_ms(event)
            pcm = self._stream.feed(event.pcm, event.rate, event.channels)
            self._arrivals.append((pcm, event.at_ms - self._received_ms))
        else:
            insort(self._events, event, key=lambda one: one.at_ms)

    def advance(self, now_ms: float) -> None:
        if self.started or (self._arrivals and now_ms >= self._arrivals[0][1] + _BEHIND_MS):
            self._start()
            self._play(now_ms - _BEHIND_MS, over=False)
        else:
            self._events = [
                one for one in self._events if one.at_ms > now_ms - _KEEP_MS or isinstance(one, Description)
            ]

    def finish(self, failure: Failure | None = None, waited_until_ms: float = 0) -> None:
        """Ends the call. For all we know, its caller waited in silence until `waited_until_ms`."""
        if not (self.started or self._arrivals):
            return
        self._start()
        heard_ms = self._origin_ms + self._received_ms + self._slipped_ms
        self._play(max([heard_ms, *(event.at_ms for event in self._events)]), over=True)
        self._stereo.finish()
        end_ms = max(self._stereo.length_ms, waited_until_ms - self._origin_ms)
        self._sink.mark(CallEnd(at_ms=end_ms, early=bool(failure), unscripted=True, failure=failure))

    def _start(self) -> None:
        if not self.started:
            self.started, self._origin_ms = True, min(origin_ms for _, origin_ms in self._arrivals)
            self._sink.start(round(self._origin_ms * 1e6))

    def _play(self, until_epoch_ms: float, over: bool) -> None:
        due = [event for event in self._events if event.at_ms <= until_epoch_ms]
        del self._events[: len(due)]
        for event in due:
            self._tracker.see(max(event.at_ms - self._origin_ms, 0), event)
        until_ms = until_epoch_ms - self._origin_ms
        self._tracker.advance(until_ms, over)
        while self._stereo.length_ms < until_ms - (0 if over else _AUDIO_BEHIND_MS):
            self._stereo.add_caller(self._next_frame())

    def _next_frame(self) -> Pcm:
        """The caller's next frame: by sample count, unless a second of arrivals shows a skip or a rush."""
        while len(self._caller) < FRAME:
            placed_ms = self._origin_ms + self._slipped_ms
            slip_ms = min((origin_ms for _, origin_ms in self._arrivals), default=placed_ms) - placed_ms
            if slip_ms > _SLIP_MS or not self._arrivals:
                gap = round(min(slip_ms, 1000) * SAMPLES_PER_MS) if self._arrivals else FRAME
                piece, moved = np.zeros(gap, np.int16), gap
            else:
                piece = self._arrivals.popleft()[0]
                moved = -min(round(-slip_ms * SAMPLES_PER_MS), len(piece)) if slip_ms < -_SLIP_MS else 0
                piece = piece[-moved:]
            self._caller = np.concatenate([self._caller, piece])
            self._slipped_ms += moved / SAMPLES_PER_MS
        frame, self._caller = self._caller[:FRAME], self._caller[FRAME:]
        return frame
