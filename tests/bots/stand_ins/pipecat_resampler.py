"""Stands in for pipecat-resampler, which Pipecat needs from 1.16 and which our CI cannot install.

The nltk_data beside it stands in for NLTK's punkt_tab, which Pipecat up to 1.11 would download. It is empty,
so a sentence ends at every full stop.
"""

import numpy as np
import soxr


class Resampler:
    def __init__(self, in_rate, out_rate):
        self.in_rate, self.out_rate = in_rate, out_rate

    def resample(self, audio):
        return soxr.resample(np.frombuffer(audio, np.int16), self.in_rate, self.out_rate).tobytes()


class StreamResampler:
    def __init__(self, in_rate, out_rate):
        self.in_rate, self.out_rate = in_rate, out_rate
        self.reset()

    def reset(self):
        self._stream = soxr.ResampleStream(self.in_rate, self.out_rate, 1, "int16", "QQ")

    def process(self, audio):
        return self._stream.resample_chunk(np.frombuffer(audio, np.int16)).tobytes()

    def flush(self):
        rest = self._stream.resample_chunk(np.zeros(0, np.int16), last=True).tobytes()
        self.reset()
        return rest
