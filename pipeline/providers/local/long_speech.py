"""Cutting speech that is too long to transcribe in one piece."""

import numpy as np

from turnscope.core.audio_format import SAMPLES_PER_MS, Audio, window_dbfs

MAX_PIECE_MS = 12_000
_MIN_PIECE_MS = 4_000
_QUIET_SPOT_MS = 200


def next_cut(audio: Audio) -> int | None:
    """The quietest place at which to end the first piece, if the audio is too long to be one."""
    if len(audio) <= MAX_PIECE_MS * SAMPLES_PER_MS:
        return None
    start, window = _MIN_PIECE_MS * SAMPLES_PER_MS, _QUIET_SPOT_MS * SAMPLES_PER_MS
    levels = window_dbfs(audio[start : MAX_PIECE_MS * SAMPLES_PER_MS - window], window)
    return start + int(np.argmin(levels)) * window + window // 2
