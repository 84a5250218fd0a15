"""The caller's side of a recording: their speech, their key presses, and where either is uncertain."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from turnscope.core.audio_format import AUDIBLE_DBFS, SAMPLES_PER_MS, Audio, window_dbfs
from turnscope.instrumentation.detection import silero
from turnscope.instrumentation.detection.sounds import PHRASE_GAP_MS, Sound
from turnscope.instrumentation.detection.speech_edges import TURN_PAUSE_MS, Segment, group_turns
from turnscope.instrumentation.marks.kinds import Doubt

LEVEL_MS = 20
# Speech this far under the caller's usual level is someone else's, or what is left of an echo.
_FAINT_DB = 15
# Sounds are looked for down to this far under the side's loud level.
_RANGE_DB = 30
# With less than this between the last word and the noise after it, the word's end is lost in the noise.
_MIN_SNR_DB = 9
# The two detectors' edges differ by less than this unless one has missed a word.
_MISSED_MS = 75
# A last syllable is no further than this under its phrase's peak. A room's echo and a breath are.
_TAIL_DB = 24
# A phrase that follows the one before it by this long, and is this much softer, may be another's.
_SOFT_PAUSE_MS, _SOFT_DB = 700, 10
# If it is also brief, and comes when the turn is over, it is more likely a sigh or a noise than a word.
_MURMUR_MS = 500
# A final "t" or "ch" comes after a silent closure of up to the first, and lasts up to the second.
_CLOSURE_MS, _RELEASE_MS = 180, 160
# A creaky word has no pitch. It is taken for one if it lasts this long, follows another this soon, and
# Silero gives it this much.
_WORD_MS, _NEXT_WORD_MS, _HALF_BELIEVED = (120, 800), 600, 0.3

UNSURE_WORD = "A sound in the wait may be a word of the caller's. If it is, the wait was shorter."
UNSURE_LAST_WORD = "The turn ends in a sound that is not clearly a word. If it is none, the wait was longer."
NOISY_END = "The caller's last word is hardly louder than the noise, so its end is hard to place."
SOFT_END = "The turn ends in a much softer phrase. If that is another person's, the wait was longer."


@dataclass(frozen=True)
class CallerSide:
    speech: Sequence[Segment]
    keys: Sequence[Segment] = ()
    # Sounds that may have been misjudged, each with the doubt that it casts.
    unsure: Sequence[tuple[Segment, str]] = ()

    def corrected(self, labels: Sequence[Segment]) -> "CallerSide":
        """Labels take the place of the speech. A doubt stays if the end that it falls on was not moved."""
        unsure = [
            (one, reason)
            for one, reason in self.unsure
            if abs(_around(labels, one.end_ms)[0] - _around(self.speech, one.end_ms)[0]) < 1
        ]
        return CallerSide(labels, [one for one in self.keys if not share_within(one, labels)], unsure)

    def doubts(self, agent: Sequence[Segment]) -> list[Doubt]:
        """The uncertainties that would move the start of a wait."""
        found = []
        for one, reason in self.unsure:
            (spoke, speaks), (replied, replies) = (_around(side, one.end_ms) for side in (self.speech, agent))
            if replies < speaks and spoke > replied:
                found.append(Doubt(at_ms=one.end_ms - 1, until_ms=one.end_ms, reason=reason))
        return found


def frame_levels(blocks: Iterable[Audio]) -> Audio:
    """The level of each 20 ms, less any constant offset, which some recorders add and nobody hears."""
    size = LEVEL_MS * SAMPLES_PER_MS
    frames = (block.reshape(-1, size) for block in silero.in_whole(blocks, size))
    levels = [window_dbfs((one - one.mean(axis=1, keepdims=True)).ravel(), size) for one in frames]
    return np.concatenate([np.zeros(0, np.float32), *levels])


def audible_level(levels: Audio) -> float:
    """The level from which a side counts as audible: the usual one, or lower in a quiet recording."""
    return min(AUDIBLE_DBFS, float(np.sort(levels)[-10:][0]) - _RANGE_DB)


def own_speech(
    speech: Sequence[Segment],
    sounds: Sequence[Sound],
    levels: Audio,
    other: Sequence[Segment],
    earlier_peaks: Iterable[float] = (),
) -> CallerSide:
    """Leaves out what is too faint to be this side's speech. `other` is where the other side talks."""
    if not speech:
        return CallerSide([])
    spoken = [Segment(one.start_ms, one.end_ms) for one in sounds if one.kind == "speech"]
    phrases = group_turns(speech, PHRASE_GAP_MS)
    peaks = [*earlier_peaks, *(peak_dbfs(levels, one) for one in phrases)]
    faint_dbfs = float(np.percentile(peaks, 75)) - _FAINT_DB
    # What only one detector takes for speech must be nearly as loud as the rest.
    unconfirmed_dbfs = faint_dbfs + _FAINT_DB / 2
    kept: list[Segment] = []
    faint, soft = [], []
    for one in phrases:
        pause = Segment(kept[-1].end_ms if kept else one.start_ms, one.start_ms)
        pause_ms, peak = pause.end_ms - pause.start_ms, peak_dbfs(levels, one)
        trails = (
            pause_ms > _SOFT_PAUSE_MS
            and peak < peak_dbfs(levels, kept[-1]) - _SOFT_DB
            and not share_within(pause, other)
        )
        murmur = trails and pause_ms > TURN_PAUSE_MS and one.end_ms - one.start_ms < _MURMUR_MS
        if murmur or peak < (faint_dbfs if share_within(one, spoken) else unconfirmed_dbfs):
            faint.append(one)
        else:
            kept.append(one)
            soft += [one] if trails else []
    speech = [one for one in speech if not share_within(one, faint)]
    voices = [
        Segment(one.start_ms, one.end_ms) for one in sounds if one.kind == "voice" and one.dbfs > faint_dbfs
    ]
    creaky, rustles = _pitchless_words(speech, sounds, levels, unconfirmed_dbfs)
    speech = group_turns(sorted([*speech, *creaky], key=lambda one: one.start_ms), 1)
    unsure = [(one, UNSURE_LAST_WORD) for one in creaky]
    unsure += [
        (one, UNSURE_WORD)
        for one in (*faint, *voices, *rustles)
        if max(share_within(one, speech), share_within(one, other)) < 0.3
    ]
    unsure += [(one, SOFT_END) for one in soft]
    unsure += [(one, NOISY_END) for one in speech if _ends_in_noise(one, levels)]
    return CallerSide(speech, unsure=unsure)


def _pitchless_words(
    speech: Sequence[Segment], sounds: Sequence[Sound], levels: Audio, min_dbfs: float
) -> tuple[list[Segment], list[Segment]]:
    """Of the noises after speech that are as long and loud as a word: the likely words, and the rest."""
    likely, rest = [], []
    for sound in sounds:
        if sound.kind == "noise" and sound.dbfs >= min_dbfs and _WORD_MS[0] <= sound.length_ms <= _WORD_MS[1]:
            one = Segment(sound.start_ms, sound.end_ms)
            pause_ms = one.start_ms - _around(speech, one.start_ms)[0]
            if 0 < pause_ms < _NEXT_WORD_MS and sound.speech >= _HALF_BELIEVED and not _is_busy(levels, one):
                likely.append(one)
            elif pause_ms < TURN_PAUSE_MS:
                rest.append(one)
    return likely, rest


def peak_dbfs(levels: Audio, one: Segment) -> float:
    return float(levels[int(one.start_ms) // LEVEL_MS : int(one.end_ms) // LEVEL_MS + 1].max(initial=-120))


def _ends_in_noise(speech: Segment, levels: Audio) -> bool:
    """Whether what follows, steady noise or a clatter, is too near the last word's level to place its end."""
    after = _after(levels, speech.end_ms)
    last = peak_dbfs(levels, Segment(max(speech.start_ms, speech.end_ms - 300), speech.end_ms))
    return bool(len(after) and last - np.percentile(after, 70) < _MIN_SNR_DB)


def combined_speech(found: Sequence[Segment], sounds: Sequence[Sound], levels: Audio) -> list[Segment]:
    """`found` has the finer edges, but Silero, run over a whole call, sleeps through some short words."""
    words = [one for one in sounds if one.kind == "speech"]
    spoken = [Segment(one.start_ms, one.end_ms) for one in words]
    others = [Segment(one.start_ms, one.end_ms) for one in sounds if one.kind != "speech"]
    found = [_without_hang(one, spoken, levels) for one in found]
    added = []
    for word in words:
        near = _touching(one := Segment(word.start_ms, word.end_ms), found)
        if not near:
            added.append(one)
            continue
        peak, head = peak_dbfs(levels, one), Segment(one.start_ms, near[0].start_ms - 40)
        # In a loud recording, the room's own noise before a word can pass for its start.
        if near[0].start_ms - one.start_ms > _MISSED_MS and peak_dbfs(levels, head) > peak - _RANGE_DB:
            added.append(Segment(one.start_ms, near[0].start_ms))
        added += [Segment(a.end_ms, b.start_ms) for a, b in pairwise(near)]
        tail = Segment(near[-1].end_ms + 40, one.end_ms)
        # Among other noises, loudness runs on past the word, and only a vowel shows that it is still one.
        busy = _is_busy(levels, one) or bool(
            _touching(Segment(one.end_ms, one.end_ms + PHRASE_GAP_MS), others)
        )
        if busy and word.vowels_end_ms < tail.start_ms:
            continue
        if tail.end_ms - tail.start_ms > _MISSED_MS and peak_dbfs(levels, tail) > peak - _TAIL_DB:
            end_ms = min(one.end_ms, word.vowels_end_ms + _MISSED_MS) if busy else one.end_ms
            added.append(Segment(near[-1].end_ms, end_ms))
    speech = group_turns(sorted([*found, *added], key=lambda one: one.start_ms), 1)
    return group_turns((_with_release(one, levels) for one in speech), 1)


def _with_release(one: Segment, levels: Audio) -> Segment:
    """Adds the burst that ends a word such as "right", which Silero misses after so long a closure."""
    end = int(one.end_ms) // LEVEL_MS
    closure, release = _CLOSURE_MS // LEVEL_MS, _RELEASE_MS // LEVEL_MS
    peak = peak_dbfs(levels, Segment(max(one.start_ms, one.end_ms - 500), one.end_ms))
    loud = np.flatnonzero(levels[end + 1 :][: 2 * (closure + release)] > peak - _TAIL_DB)
    # With any more sound after it, it may as well be a clatter or the next speaker.
    if not len(loud) or not 0 < loud[0] <= closure or loud[-1] - loud[0] >= release:
        return one
    return replace(one, end_ms=float((end + 2 + loud[-1]) * LEVEL_MS) - LEVEL_MS / 2)


def _after(levels: Audio, end_ms: float) -> Audio:
    """The levels of the 300 ms that begin just after this end."""
    return levels[int(end_ms) // LEVEL_MS + 3 :][:15]


def _is_busy(levels: Audio, one: Segment) -> bool:
    after = _after(levels, one.end_ms)
    return bool(len(after) and np.median(after) > peak_dbfs(levels, one) - _RANGE_DB)


def _without_hang(one: Segment, spoken: Sequence[Segment], levels: Audio) -> Segment:
    """In steady noise Silero holds on after a word. That part is no louder than what follows it."""
    near, after = _touching(one, spoken), _after(levels, one.end_ms)
    if not (near and len(after)) or one.end_ms - near[-1].end_ms <= _MISSED_MS:
        return one
    first = int(near[-1].end_ms) // LEVEL_MS
    loud = np.flatnonzero(levels[first : int(one.end_ms) // LEVEL_MS] > np.percentile(after, 90) + 1.5)
    last = first + (int(loud[-1]) + 1 if len(loud) else 0)
    return replace(one, end_ms=min(one.end_ms, last * LEVEL_MS + _MISSED_MS / 2))


def _touching(one: Segment, others: Sequence[Segment]) -> Sequence[Segment]:
    first = bisect_left(others, one.start_ms, key=lambda other: other.end_ms)
    return others[first : bisect_left(others, one.end_ms, key=lambda other: other.start_ms)]


def share_within(one: Segment, others: Sequence[Segment]) -> float:
    """How much of a segment the others cover. They are in order, and apart."""
    parts = (
        min(one.end_ms, part.end_ms) - max(one.start_ms, part.start_ms) for part in _touching(one, others)
    )
    return sum(parts) / max(one.end_ms - one.start_ms, 1)


def _around(segments: Sequence[Segment], at_ms: float) -> tuple[float, float]:
    """The end of the last segment to start before this time, and the start of the next."""
    index = bisect_left(segments, at_ms, key=lambda one: one.start_ms)
    before = segments[index - 1].end_ms if index else -1.0
    return before, segments[index].start_ms if index < len(segments) else float("inf")
