"""In a mono recording, an echo makes each phrase seem to end late. This cuts those ends."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from turnscope.core.audio_format import SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection import silero
from turnscope.instrumentation.detection.caller_side import LEVEL_MS
from turnscope.instrumentation.detection.echo import MAX_ECHO_MS
from turnscope.instrumentation.detection.speech_edges import Segment

_SPAN = 32_768
# An earlier echo moves an end by too little to matter, and a voice's pitch would pass for one.
_MIN_ECHO_MS = 60
# How far a delay stands out from the others, in standard deviations.
_CLEAR = 9
# What is left of a phrase when it is this far under its source is echo.
_UNDER_DB = 5
_TAIL_FRAMES = 6


def without_own_echo(speech: Sequence[Segment], blocks: Iterable[Audio], levels: Audio) -> list[Segment]:
    """`levels` are those of the recording's frames."""
    lags = [round(ms / LEVEL_MS) for ms in _delays_ms(blocks)]
    if not lags:
        return list(speech)
    padded = np.pad(levels, (max(lags) + _TAIL_FRAMES, 1), constant_values=-120)
    recent = np.lib.stride_tricks.sliding_window_view(padded, _TAIL_FRAMES + 2).max(axis=1)
    source = np.max([recent[max(lags) - lag :][: len(levels)] for lag in lags], axis=0)
    kept = []
    for one in speech:
        first, last = int(one.start_ms) // LEVEL_MS, int(one.end_ms) // LEVEL_MS
        loudest = levels[max(first - max(lags), 0) : last + 1].max()
        # A last syllable is often softer than the one before it, but not by as much as an echo is.
        own = levels[first:last] > np.minimum(source[first:last] - _UNDER_DB, loudest - 14)
        own = np.flatnonzero(own & (levels[first:last] > loudest - 30))
        if len(own) > 2:
            end_ms = (first + int(own[-1]) + 2) * LEVEL_MS
            kept.append(replace(one, end_ms=end_ms) if one.end_ms - end_ms > 100 else one)
    return kept


def _delays_ms(blocks: Iterable[Audio]) -> list[float]:
    """Up to two, since each side's echo has its own. They are the peaks of the mean cepstrum."""
    total = np.zeros(_SPAN + 1)
    for block in silero.in_whole(blocks, _SPAN):
        for span in block.reshape(-1, _SPAN):
            power = np.abs(np.fft.rfft(span, 2 * _SPAN)) ** 2
            total += np.log(power + power.mean() / 1000 + 1e-12)
    first = _MIN_ECHO_MS * SAMPLES_PER_MS
    cepstrum = np.abs(np.fft.irfft(total))[first : MAX_ECHO_MS * SAMPLES_PER_MS]
    scores, found = cepstrum / (cepstrum.mean() * 1.25 + 1e-12), []
    while len(found) < 2 and scores.max() > _CLEAR:
        best = int(scores.argmax())
        found.append((first + best) / SAMPLES_PER_MS)
        scores[max(best - 800, 0) : best + 800] = 0
    return found
