"""Reading a telephone's key tones (DTMF)."""

from itertools import groupby

import numpy as np

from turnscope.core.audio_format import RATE, SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection.speech_edges import Segment

_ROWS_HZ, _COLUMNS_HZ = (697, 770, 852, 941), (1209, 1336, 1477, 1633)
_KEYS = "123A456B789C*0#D"
_SPAN_MS, _HOP_MS = 25, 5
_SPAN = _SPAN_MS * SAMPLES_PER_MS
_TONES = np.exp(2j * np.pi * np.outer(np.arange(_SPAN), _ROWS_HZ + _COLUMNS_HZ) / RATE).astype(np.complex64)
# The two tones hold this share of the power, and the weaker one at least the second.
_MIN_SHARE, _MIN_WEAKER_SHARE = 0.75, 0.1
# A press lasts at least 40 ms, by ITU-T Q.24.
_MIN_HOPS = 4


def key_presses(audio: Audio, start_ms: float = 0) -> list[Segment]:
    """Each press in `audio`, which begins at `start_ms`, with its key as the text."""
    if len(audio) < _SPAN:
        return []
    spans = np.lib.stride_tricks.sliding_window_view(audio - audio.mean(), _SPAN)[:: _HOP_MS * SAMPLES_PER_MS]
    shares = np.abs(spans @ _TONES) ** 2 * 2 / (_SPAN * np.square(spans).sum(axis=1, keepdims=True) + 1e-12)
    rows, columns = shares[:, :4], shares[:, 4:]
    low, high = rows.max(axis=1), columns.max(axis=1)
    pressed = (low + high > _MIN_SHARE) & (np.minimum(low, high) > _MIN_WEAKER_SHARE)
    keys = np.where(pressed, 4 * rows.argmax(axis=1) + columns.argmax(axis=1), -1)
    found, at_ms = [], start_ms
    for key, run in groupby(keys.tolist()):
        hops = len(list(run))
        if key >= 0 and hops >= _MIN_HOPS:
            found.append(Segment(at_ms + _HOP_MS, at_ms + (hops - 2) * _HOP_MS + _SPAN_MS, _KEYS[key]))
        at_ms += hops * _HOP_MS
    return found
