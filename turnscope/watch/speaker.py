"""Where a watched bot's audio would sound, if its transport had a speaker with no delay behind it."""

import math
from bisect import bisect_left

import numpy as np
from pipecat.frames.frames import AudioRawFrame

from turnscope.core.audio_format import RATE, WINDOW, WINDOW_MS, Pcm, audible_windows, to_audio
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
    """One reply's audio."""

    def __init__(self, stereo: StereoRecorder, start_ms: float) -> None:
        self._stereo = stereo
        self._window = math.ceil(start_ms / WINDOW_MS)
        self.start_ms = self.end_ms
        self.played_ms = self.underrun_ms = 0.0
        # For each audible window: where it is in the call, and in the reply's own audio.
        self.audible: list[tuple[float, float]] = []
        self._resampler = Resampler(RATE, RATE)
        self._rest = np.zeros(0, np.int16)

    @property
    def end_ms(self) -> float:
        return float(self._window * WINDOW_MS)

    def resume(self, at_ms: float) -> None:
        self._window = max(self._window, math.ceil(at_ms / WINDOW_MS))

    def add(self, at_ms: float, frame: AudioRawFrame) -> None:
        if at_ms > self.end_ms + REPORTING_MS:
            self.underrun_ms += at_ms - self.end_ms
            self.resume(at_ms)
        if frame.sample_rate != self._resampler.from_rate:
            self._resampler = Resampler(frame.sample_rate, RATE)
        pcm = np.concatenate([self._rest, self._resampler.feed(mono(frame))])
        count = len(pcm) // WINDOW
        self._rest = pcm[count * WINDOW :]
        for index in range(count):
            self._stereo.place_agent(self._window + index, pcm[index * WINDOW : (index + 1) * WINDOW])
        offsets = (audible_windows(to_audio(pcm)) * WINDOW_MS).tolist()
        self.audible += [(self.end_ms + offset, self.played_ms + offset) for offset in offsets]
        self._window += count
        self.played_ms += count * WINDOW_MS

    def cut(self, at_ms: float) -> None:
        """As a client does that drops its queue when told of an interruption."""
        self._window = min(self._window, math.ceil(at_ms / WINDOW_MS))
        self._stereo.drop_agent(self._window)
        del self.audible[bisect_left(self.audible, (self.end_ms,)) :]
