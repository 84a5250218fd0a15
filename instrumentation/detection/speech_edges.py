"""Where speech starts and ends in a recording: Silero finds the speech, and its energy places the edges."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from turnscope.core.audio_format import RATE, SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection import silero

TURN_PAUSE_MS = 1500.0

# Silero's probability to enter speech and to leave it, and the shortest pause and speech that count.
_ENTER, _LEAVE = 0.5, 0.35
_MIN_PAUSE_MS = 90
_MIN_SPEECH_MS = 90

_HOP_MS = 10
_HOP = _HOP_MS * SAMPLES_PER_MS
# Voicing, formants and hiss: a final "s" is weak overall, but stands out in its own band.
_BANDS_HZ = (100, 1000, 3500, 8000)
_NOISE_MS = 500
_BRIEF_MS = 250
_LATER_SOUND_DB = 10.0

# The rest were chosen with benchmarks/edges.py.
# A frame is speech if a band is this far over the nearby noise, and no further than this under the peak.
_OVER_NOISE_DB = 2.0
_UNDER_PEAK_DB = 28.0
_NOISE_PERCENTILE = 75
# Where the true edge can lie, from Silero's: the furthest into the speech, the usual, the furthest out.
_END_RANGE_MS = (-160, -50, -10)
_START_RANGE_MS = (-60, 20, 120)


@dataclass(frozen=True)
class Segment:
    start_ms: float
    end_ms: float
    text: str = ""

    def moved(self, by_ms: float) -> "Segment":
        return Segment(self.start_ms + by_ms, self.end_ms + by_ms, self.text)


def group_turns(segments: Iterable[Segment], pause_ms: float = TURN_PAUSE_MS) -> list[Segment]:
    """Join segments, which come in order, across any pause shorter than `pause_ms`."""
    turns: list[Segment] = []
    for segment in segments:
        if turns and segment.start_ms - turns[-1].end_ms < pause_ms:
            last = turns.pop()
            text = f"{last.text} {segment.text}".strip()
            segment = Segment(last.start_ms, max(last.end_ms, segment.end_ms), text)
        turns.append(segment)
    return turns


class SpeechFinder:
    """Takes audio in whole steps. `peak` is the level that it is known to reach."""

    def __init__(self, peak: float) -> None:
        self._peak, self._silero = peak, silero.SileroStream()
        self._probabilities = np.zeros(0, np.float32)
        self._levels = np.zeros((0, len(_BANDS_HZ) - 1), np.float32)

    def hear(self, audio: Audio) -> None:
        self._peak = max(self._peak, loud_peak([audio]))
        blocks = silero.in_whole([audio * np.float32(silero.gain_for(self._peak))], silero.WINDOW)
        self._probabilities = np.concatenate([self._probabilities, *map(self._silero.probabilities, blocks)])
        self._levels = np.concatenate([self._levels, *map(_band_levels, _frames([audio]))])

    def found(self) -> list[Segment]:
        """The speech, timed from the first audio that is not forgotten."""
        return refine(rough_segments(self._probabilities), self._levels)

    def forget(self, first_ms: int) -> None:
        self._probabilities = self._probabilities[first_ms // silero.WINDOW_MS :]
        self._levels = self._levels[first_ms // _HOP_MS :]


def find_speech(read: Callable[[], Iterable[Audio]]) -> list[Segment]:
    """All speech in a file, whoever's it is. `read` gives its blocks, and is called twice."""
    finder = SpeechFinder(loud_peak(read()))
    for block in silero.in_whole(read(), math.lcm(_HOP, silero.WINDOW), padded=False):
        finder.hear(block)
    return finder.found()


def loud_peak(blocks: Iterable[Audio]) -> float:
    """What the loudest frames' samples reach: not the very loudest, which may be one click."""
    peaks = [np.zeros(1, np.float32), *(np.abs(frames).max(axis=1) for frames in _frames(blocks))]
    return float(np.sort(np.concatenate(peaks))[-10:][0])


def rough_segments(probabilities: Audio) -> list[Segment]:
    found = []
    start = None
    for index, probability in enumerate([*probabilities.tolist(), 0.0]):
        if start is None and probability >= _ENTER:
            start = index
        elif start is not None and probability < _LEAVE:
            found.append(Segment(start * silero.WINDOW_MS, index * silero.WINDOW_MS))
            start = None
    joined = group_turns(found, _MIN_PAUSE_MS)
    return [segment for segment in joined if segment.end_ms - segment.start_ms >= _MIN_SPEECH_MS]


def refine(rough: list[Segment], levels: Audio) -> list[Segment]:
    frames = len(levels)
    edges = [(round(one.start_ms / _HOP_MS), min(round(one.end_ms / _HOP_MS), frames)) for one in rough]
    quiet = np.ones(frames, bool)
    for start, end in edges:
        quiet[start:end] = False
    refined = []
    for start, end in edges:
        if _is_just_noise(levels, quiet, start, end):
            continue
        # An onset is an end with time reversed.
        onset = frames - _place_end(levels[::-1], quiet[::-1], frames - end, frames - start, _START_RANGE_MS)
        finish = _place_end(levels, quiet, start, end, _END_RANGE_MS)
        if finish > onset:
            refined.append(Segment(float(onset * _HOP_MS), float(finish * _HOP_MS)))
    return group_turns(refined, _MIN_PAUSE_MS)


def _is_just_noise(levels: Audio, quiet: NDArray[np.bool_], start: int, end: int) -> bool:
    """Whether a brief segment is no louder than its surroundings.

    In loud noise Silero fires briefly on nothing. Even a short word is louder than what is around it.
    """
    around = slice(max(start - _NOISE_MS // _HOP_MS, 0), end + _NOISE_MS // _HOP_MS)
    noise = levels[around][quiet[around]]
    if not 0 < end - start < _BRIEF_MS // _HOP_MS or not len(noise):
        return False
    return bool((np.percentile(levels[start:end], 75, axis=0) < np.percentile(noise, 75, axis=0) + 3).all())


def _place_end(
    levels: Audio, quiet: NDArray[np.bool_], start: int, end: int, range_ms: tuple[int, ...]
) -> int:
    earliest, usual, latest = (min(max(end + ms // _HOP_MS, start + 1), len(levels)) for ms in range_ms)
    reach = _NOISE_MS // _HOP_MS
    around = slice(max(start - reach, 0), end + reach)
    after = levels[end : end + reach][quiet[end : end + reach]]
    noise = after if len(after) >= 15 else levels[around][quiet[around]]
    if len(noise) == 0:
        return end
    peak = levels[max(start, end - 100) : max(end, start + 1)].max()
    noise_db = np.percentile(noise, _NOISE_PERCENTILE, axis=0)
    # A sound that starts only after a quiet spell, as hold music does, hides nothing of the word.
    if len(spell := after[: _BRIEF_MS // _HOP_MS]) and noise_db.max() > spell.max() + _LATER_SOUND_DB:
        noise_db = np.percentile(spell, _NOISE_PERCENTILE, axis=0)
    floor = np.maximum(noise_db + _OVER_NOISE_DB, peak - _UNDER_PEAK_DB)
    loud = (levels[earliest - 1 : latest] > floor).any(axis=1)
    # Two frames running, so that a click after the speech does not count.
    held = np.flatnonzero(loud[1:] & loud[:-1])
    if len(held):
        return earliest + int(held[-1]) + 1
    # Nothing stands out. In clean audio the speech had ended already; in noise, Silero is the better guide.
    return earliest if (floor <= peak - _UNDER_PEAK_DB).all() else usual


def _frames(blocks: Iterable[Audio]) -> Iterator[Audio]:
    for block in silero.in_whole(blocks, _HOP):
        frames = block.reshape(-1, _HOP)
        yield frames - frames.mean(axis=1, keepdims=True)


def _band_levels(frames: Audio) -> Audio:
    """Each frame's level in each band, in dB."""
    starts = np.array(_BANDS_HZ[:-1]) * _HOP // RATE
    taper = np.hanning(_HOP + 2)[1:-1].astype(np.float32) ** 0.5
    power = np.add.reduceat(np.abs(np.fft.rfft(frames * taper)) ** 2, starts, axis=1)
    return np.asarray(10 * np.log10(power + 1e-10), np.float32)
