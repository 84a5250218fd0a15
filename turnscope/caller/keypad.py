"""Key presses: how long they take, and the tones that the caller hears."""

import numpy as np

from turnscope.core.audio_format import RATE, SAMPLES_PER_MS, Audio

PRESS_MS = 100
_EVERY_MS = 200
_ROWS = {"123": 697, "456": 770, "789": 852, "*0#": 941}
_COLUMNS_HZ = (1209, 1336, 1477)
_LEVEL = 0.1


def releases_ms(keys: str) -> list[int]:
    """When each key is let go, from when the first was pressed."""
    return [index * _EVERY_MS + PRESS_MS for index in range(len(keys))]


def tones(keys: str) -> Audio:
    """The DTMF tones, from the first press to the last release."""
    audio = np.zeros(releases_ms(keys)[-1] * SAMPLES_PER_MS, np.float32)
    phase = 2 * np.pi * np.arange(PRESS_MS * SAMPLES_PER_MS) / RATE
    for key, release_ms in zip(keys, releases_ms(keys), strict=True):
        row = next(row for row in _ROWS if key in row)
        pair = np.sin(phase * _ROWS[row]) + np.sin(phase * _COLUMNS_HZ[row.index(key)])
        audio[(release_ms - PRESS_MS) * SAMPLES_PER_MS : release_ms * SAMPLES_PER_MS] = _LEVEL * pair
    return audio
