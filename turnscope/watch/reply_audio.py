"""Where a watched bot's audio would sound, if its transport had a speaker with no delay behind it."""

import math
from bisect import bisect_left

from turnscope.core.audio_format import SAMPLES_PER_MS, WINDOW, WINDOW_MS, is_audible
from turnscope.core.playback_queue import PlaybackQueue
from turnscope.core.resampling import MonoStream
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.taps.events import AudioEvent

# A transport reports a chunk only after it has written it and paced itself, so this late is still on time.
REPORTING_MS = 60


def duration_ms(audio: AudioEvent) -> float:
    return len(audio.pcm) / 2 / audio.channels / audio.rate * 1000


class ReplyAudio:
    """One reply's audio. It is queued as the bot sends it, and laid into the recording as its time comes."""

    def __init__(self, stereo: StereoRecorder, start_ms: float) -> None:
        self._stereo = stereo
        self._queue = _queue_from(start_ms)
        self.paused = False
        self.start_ms = self.end_ms
        self.underrun_ms = self._played_ms = 0.0
        # For each audible window: where it is in the call, and in the reply's own audio.
        self.audible: list[tuple[float, float]] = []
        self._stream = MonoStream()

    @property
    def end_ms(self) -> float:
        """Where the audio that has been sent runs out."""
        return math.inf if self.paused else self._queue.end // WINDOW * float(WINDOW_MS)

    def add(self, at_ms: float, audio: AudioEvent) -> None:
        self.play_until(at_ms)
        pcm = self._stream.feed(audio.pcm, audio.rate, audio.channels)
        gap = self._queue.add(0 if self.paused else _on_a_window(at_ms), pcm)
        self.underrun_ms += gap / SAMPLES_PER_MS
        self._queue.play(gap // WINDOW * WINDOW)

    def play_until(self, at_ms: float) -> None:
        while (
            not self.paused and self._queue.queued >= WINDOW and self._queue.position < at_ms * SAMPLES_PER_MS
        ):
            index, window = self._queue.position // WINDOW, self._queue.play(WINDOW)
            self._stereo.place_agent(index, window)
            if is_audible(window):
                self.audible.append((float(index * WINDOW_MS), self._played_ms))
            self._played_ms += WINDOW_MS

    def pause(self, at_ms: float) -> None:
        self.play_until(at_ms)
        self.paused = True

    def resume(self, at_ms: float) -> None:
        """Goes on from `at_ms`, after a pause or between two parts of the reply, and counts no underrun."""
        self.play_until(at_ms)
        self.paused = False
        self._queue.position = max(self._queue.position, _on_a_window(at_ms))

    def cut(self, at_ms: float) -> None:
        """Drops what had not sounded by `at_ms`, as a client does that is told of an interruption."""
        self.play_until(at_ms)
        self._queue, self.paused = _queue_from(min(at_ms, self._queue.position / SAMPLES_PER_MS)), False
        self._stereo.drop_agent(self._queue.position // WINDOW)
        del self.audible[bisect_left(self.audible, (self.end_ms,)) :]


def _on_a_window(at_ms: float) -> int:
    return math.ceil(at_ms / WINDOW_MS) * WINDOW


def _queue_from(at_ms: float) -> PlaybackQueue:
    return PlaybackQueue(_on_a_window(at_ms), grace=REPORTING_MS * SAMPLES_PER_MS)
