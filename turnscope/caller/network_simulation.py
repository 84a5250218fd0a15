"""A simulated line: delay, jitter, loss, a playout buffer, a codec and background noise, all seeded."""

import functools
import random
from itertools import islice
from pathlib import Path

import numpy as np

from turnscope.audio_fixtures.audio import read_mono_blocks
from turnscope.caller.codecs import CODECS
from turnscope.caller.settings import LineSettings
from turnscope.core.audio_format import FRAME, RATE, WINDOW_MS, Audio, Pcm
from turnscope.core.errors import InputError

_MADE_NOISE = 20 * RATE
_MAX_NOISE_BLOCKS = 200
_MIN_HZ = 100


def one_way_ms(line: LineSettings) -> int:
    """The buffer turns jitter into a fixed delay. The codec's own delay is part of it."""
    return max(
        round((line.delay_ms + line.buffered_ms) / WINDOW_MS) * WINDOW_MS, CODECS[line.codec].min_delay_ms
    )


class Channel:
    """One direction. A packet that is lost, or that misses the buffer, is heard as silence."""

    def __init__(self, line: LineSettings, seed: int, direction: str, delay_ms: int | None = None) -> None:
        self.delay_ms = one_way_ms(line) if delay_ms is None else delay_ms
        self.lost = False
        self._line = line
        self._codec = CODECS[line.codec](self.delay_ms)
        self._random = random.Random(f"{seed}/{direction}")
        self._position = 0

    def process(self, pcm: Pcm) -> Pcm:
        """A packet, or a window of one."""
        if not self._line.impairs:
            return pcm
        if self._position % FRAME == 0:
            late = abs(self._random.gauss(0, self._line.jitter_ms)) > self._line.buffered_ms
            self.lost = (self._random.random() < self._line.loss) or late
        self._position += len(pcm)
        heard = self._codec.process(pcm)
        return np.zeros_like(heard) if self.lost else heard


class Noise:
    def __init__(self, line: LineSettings, speech_rms: float, seed: int) -> None:
        self._audio = noise_source(line.noise) if line.snr_db is not None else None
        self._gain = np.float32(speech_rms * 10 ** (-(line.snr_db or 0) / 20))
        self._position = (
            random.Random(f"{seed}/noise").randrange(len(self._audio)) if self._audio is not None else 0
        )

    def under(self, speech: Audio) -> Audio:
        if self._audio is None:
            return speech
        start, self._position = self._position, (self._position + len(speech)) % len(self._audio)
        return speech + np.take(self._audio, np.arange(start, start + len(speech)), mode="wrap") * self._gain


@functools.cache
def noise_source(name: str) -> Audio:
    """The named noise, with an RMS of 1."""
    if name in ("white", "pink"):
        spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(_MADE_NOISE))
        hz = np.fft.rfftfreq(_MADE_NOISE, 1 / RATE)
        # Without a cut, much of pink noise's power would be too low to hear.
        audio = np.fft.irfft(
            spectrum * ((hz >= _MIN_HZ) / np.sqrt(np.maximum(hz, 1)) if name == "pink" else 1)
        )
    elif Path(name).is_file():
        audio = np.concatenate([np.zeros(0), *islice(read_mono_blocks(Path(name), RATE), _MAX_NOISE_BLOCKS)])
    else:
        raise InputError(
            f"line.noise is {name}, which is not a file. Give pink, white, or an audio file's path."
        )
    if not (len(audio) and audio.std()):
        raise InputError(f"line.noise is {name}, which is silent. Choose another file.")
    return np.asarray((audio - audio.mean()) / audio.std(), np.float32)
