"""Where speech began, looking back from the frame in which it was recognised."""

import numpy as np

from turnscope.core.audio_format import WINDOW_MS
from turnscope.instrumentation.detection import silero
from turnscope.instrumentation.detection.loudness import OVER_FLOOR_DB, SILENT_DBFS, Loudness
from turnscope.instrumentation.detection.speech_classifier import ENTER, HINT, STAY, SpeechClassifier

# How long consonants can last before a word's first vowel, and between two.
_LEAD_MS, _BETWEEN_MS = 230, 200
_CLOSURE_MS = 70
_MAX_LATE_MS = 1200
# Over another sound, a word is looked for from this long before its vowel.
_RISE_MS = 150
# A first word that stands out less than this from a sound that runs into it is hard to place.
_CLEAR_DB = 8


def onset(heard: SpeechClassifier, loudness: Loudness) -> tuple[float, bool]:
    """The start, and whether another sound hid it."""
    after_notes = heard.follows_notes()
    vowel_ms, earliest_ms = _first_vowel(heard, loudness.threshold, trust_pitch=not after_notes)
    until_ms = vowel_ms + silero.WINDOW_MS
    start_ms = max(_loud_since(heard, loudness, until_ms, earliest_ms), earliest_ms)
    if after_notes:
        # A gap here is the end of the music, and not a consonant's.
        starts_ms = (first for first, _ in loudness.stretches if start_ms <= first < until_ms)
        start_ms = max(starts_ms, default=-np.inf)
    if vowel_ms - start_ms <= _LEAD_MS:
        return start_ms, False
    # Something else runs into the word, which then starts where it rises over that.
    levels, vowel = list(loudness.levels), round((vowel_ms - loudness.now_ms) / WINDOW_MS)
    first = vowel - _RISE_MS // WINDOW_MS
    background = float(np.percentile(levels[first - _LEAD_MS // WINDOW_MS : first] or [SILENT_DBFS], 90))
    near = range(first, min(vowel + 20, -3))
    rise = next((at for at in near if min(levels[at : at + 3], default=0) > background + 2), vowel)
    return max(loudness.now_ms + rise * WINDOW_MS, earliest_ms), max(levels[vowel:]) - background < _CLEAR_DB


def _first_vowel(heard: SpeechClassifier, threshold: float, trust_pitch: bool) -> tuple[float, float]:
    """Goes back over the syllables that Silero was slow to believe, and stops at a tone or a note.

    Gives the first vowel's start, and the earliest time at which the word can have begun.
    """
    last = heard.frames[-1]
    vowel_ms, earliest_ms = last.start_ms, max(last.start_ms - _MAX_LATE_MS, heard.spoke_until_ms, 0)
    frames = [frame for frame in reversed(heard.frames) if frame.start_ms >= earliest_ms]
    for after, frame, before in zip(frames, frames[1:], [*frames[2:], last], strict=False):
        gap_ms = vowel_ms - frame.end_ms
        if gap_ms > _BETWEEN_MS + _LEAD_MS:
            break
        if (frame.pure or before.pure) and frame.speech < ENTER:
            return vowel_ms, min(frame.end_ms + silero.WINDOW_MS * frame.pure, vowel_ms)
        # A vowel can be held as flat as a note, but Silero then still half believes it.
        doubted = max(frame.speech, after.speech) < (HINT if trust_pitch else STAY)
        if frame.steady and doubted and (before.steady or gap_ms):
            return vowel_ms, min(frame.end_ms + silero.WINDOW_MS, vowel_ms)
        pitched = trust_pitch and frame.gliding and (before.voiced or not gap_ms or frame.speech >= HINT)
        near = gap_ms <= _BETWEEN_MS and (pitched or frame.speech >= ENTER)
        if frame.dbfs > threshold and (near or (frame.gliding and frame.speech >= STAY)):
            vowel_ms = frame.start_ms
    return vowel_ms, earliest_ms


def _loud_since(heard: SpeechClassifier, loudness: Loudness, at_ms: float, earliest_ms: float) -> float:
    """The start of the loudness that leads up to this time, across a consonant's closure."""
    # A soft sound that hovers just under the threshold is no gap.
    softest = max(loudness.floor_dbfs + OVER_FLOOR_DB, loudness.audible_dbfs - 10)
    start_ms = at_ms
    for first, last in (one for one in reversed(loudness.stretches) if one[0] < at_ms):
        gap = (frame.dbfs for frame in heard.frames if last < frame.end_ms and frame.start_ms < start_ms)
        longest_ms = _CLOSURE_MS if min(gap, default=SILENT_DBFS) < softest else _BETWEEN_MS
        if last <= earliest_ms or start_ms - last > longest_ms:
            break
        start_ms = first
    return start_ms
