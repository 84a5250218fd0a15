"""Hums for Piper, which spells "mm-hm" out, and puts a vowel in it when it is given the phonemes."""

import re
from collections.abc import Callable

import numpy as np
import soxr

from turnscope.core.audio_format import RATE, Audio

# After a number, "mm" is a unit, and in double brackets it is phonemes.
HUM = re.compile(r"(?<![\w'’-])(?<!\d )([Mm]m*[- ]?h+m+|[Mm]m+|[Hh]m+)(?![\w'’/-]|[^[]*\]\])[.,!?…]*")
# The second syllable of an agreeing hum is about three semitones higher.
_RISE = 1.2
# Closed lips let little through above this.
_NASAL_HZ = 500
_PEAK = 0.3


def hum(word: str, say: Callable[[str], Audio]) -> Audio:
    """`word` from the voice's own "m", which is the one hum that it has learnt."""
    syllable = _muffled(say("[[ mmm ]]."))
    if not re.match("(?i)m.*h", word):
        return syllable
    loud = np.flatnonzero(np.abs(syllable) > _PEAK / 30)
    higher: Audio = soxr.resample(syllable[loud[0] :], RATE * _RISE, RATE)
    return np.concatenate([0.8 * syllable[: loud[-1]], np.zeros(RATE // 30, np.float32), higher])


def _muffled(audio: Audio) -> Audio:
    response = 1 / np.sqrt(1 + (np.fft.rfftfreq(len(audio), 1 / RATE) / _NASAL_HZ) ** 4)
    muffled = np.fft.irfft(np.fft.rfft(audio) * response, len(audio))
    return np.asarray(muffled * _PEAK / np.abs(muffled).max(), np.float32)
