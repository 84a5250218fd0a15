"""Where a watched bot's audio would sound, if its transport had a speaker with no delay behind it."""

import math
from bisect import bisect_left

import numpy as np
from pipecat.frames.frames import AudioRawFrame

from turnscope.core.audio_format import (
    RATE,
    SAMPLES_PER_MS,
    WINDOW,
    WINDOW_MS,
    Pcm,
    is_audible,
)
from turnscope.core.playback_queue import PlaybackQueue
from turnscope.core.resampling import Resampler
from turnscope.instrumentation.stereo_recorder import StereoRecorder

# A transport reports a chunk only after it has written it and paced itself, so this late is still on time.
REPORTING_MS = 60


def mono(frame: AudioRawFrame) -> Pcm:
    samples = np.frombuffer(frame.audio, np.int16, len(frame.audio) // 2)
    if frame.num_channels == 1:
        return samples
    return np.asarray(samples.reshape(-1, frame.num_channels).mean(axis=1), np.int16)


class ReplyAudio:
    """One reply's audio, laid into the recording as it would have sounded."""

    def __init__(self, stereo: StereoRecorder, start_ms: float) -> None:
        self._stereo = stereo
        self._queue = _queue_from(start_ms)
        self.start_ms = self.end_ms
        self.played_ms = self.underrun_ms = 0.0
        # For each audible window: where it is in the call, and in the reply's own audio.
        self.audible: list[tuple[float, float]] = []
        self._resampler = Resampler(RATE, RATE)

    @property
    def end_ms(self) -> float:
        return self._queue.position / SAMPLES_PER_MS

    def resume(self, at_ms: float) -> None:
        if at_ms > self.end_ms:
            self._queue = _queue_from(at_ms)

    def add(self, at_ms: float, frame: AudioRawFrame) -> None:
        if frame.sample_rate != self._resampler.from_rate:
            self._resampler = Resampler(frame.sample_rate, RATE)
        gap = self._queue.add(_on_a_window(at_ms), self._resampler.feed(mono(frame)))
        self.underrun_ms += gap / SAMPLES_PER_MS
        self._queue.play(gap // WINDOW * WINDOW)
        while self._queue.queued >= WINDOW:
            start_ms, window = self.end_ms, self._queue.play(WINDOW)
            self._stereo.place_agent(round(start_ms / WINDOW_MS), window)
            if is_audible(window):
                self.audible.append((start_ms, self.played_ms))
            self.played_ms += WINDOW_MS

    def cut(self, at_ms: float) -> None:
        """Drops what had not sounded by `at_ms`, as a client does that is told of an interruption."""
        self._queue = _queue_from(min(at_ms, self.end_ms))
        self._stereo.drop_agent(self._queue.position // WINDOW)
        del self.audible[bisect_left(self.audible, (self.end_ms,)) :]


def _on_a_window(at_ms: float) -> int:
    return math.ceil(at_ms / WINDOW_MS) * WINDOW


def _queue_from(at_ms: float) -> PlaybackQueue:
    return PlaybackQueue(_on_a_window(at_ms), grace=REPORTING_MS * SAMPLES_PER_MS)
