"""Hearing a hum, for which STT has no spelling that can be relied on."""

import numpy as np

from turnscope.core.audio_format import RATE, Audio

_WINDOW, _HOP = 512, 160
# With the mouth closed, nearly all of a voice's energy lies under the middle one of these.
_EDGES_HZ = (90, 470, 4000)
_MAX_UPPER_DB = -10
_LOUD_RANGE_DB = 15


def is_hum(audio: Audio) -> bool:
    """Whether a sound, with some quiet around it, is as dull as a hum. So is "two", so words must agree."""
    if len(audio) < _WINDOW:
        return False
    windows = np.lib.stride_tricks.sliding_window_view(audio, _WINDOW)[::_HOP]
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW))) ** 2
    power = np.maximum(power - 4 * np.percentile(power, 15, axis=0), 0)
    low, middle, high = (round(hz * _WINDOW / RATE) for hz in _EDGES_HZ)
    lower, upper = power[:, low:middle].sum(axis=1), power[:, middle:high].sum(axis=1)
    loud = lower + upper > (lower + upper).max() * 10 ** (-_LOUD_RANGE_DB / 10)
    return bool(loud.any() and np.mean(upper[loud] < lower[loud] * 10 ** (_MAX_UPPER_DB / 10)) >= 0.5)
