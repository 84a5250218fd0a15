"""Marks for a call that was recorded elsewhere, from its two channels alone."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from turnscope.core.audio_format import AUDIBLE_DBFS, WINDOW_MS, Audio
from turnscope.instrumentation.detection.speech_edges import TURN_PAUSE_MS, Segment, group_turns
from turnscope.instrumentation.detection.turn_grouping import ReplySpan, find_sounds
from turnscope.instrumentation.marks.kinds import CallEnd, Edges, Mark
from turnscope.instrumentation.marks.recorder import AttemptRecorder

OVER_FLOOR_DB = 10
HELD_WINDOWS = 30 // WINDOW_MS
# Shorter gaps are within a phrase.
PHRASE_GAP_MS = 300
_MAX_NOISE_MS = 1000
# An agent that is back within the first, around a sound no longer than the second, was not answering it.
_RESUME_MS, _ASIDE_MS = 1100, 700
# An agent that falls silent later than this after the caller's onset was not stopped by it.
MAX_STOP_MS = 2000
# A sound can be over before even a quick agent has stopped for it.
STOP_AFTER_SOUND_MS = 300
_ECHO_TAIL_WINDOWS = 300 // WINDOW_MS


def noise_floor(levels: Audio) -> float:
    """The usual level of the quiet stretches. Digital silence counts only if there is no steady noise."""
    spans = levels[: len(levels) // 20 * 20].reshape(-1, 20) if len(levels) >= 20 else levels[None]
    spans = np.median(spans, axis=1)
    live = spans[spans > -100]
    if len(live) and np.ptp(np.percentile(live, [5, 35])) < 3 and np.percentile(live, 5) < live.max() - 15:
        return float(np.percentile(live, 20))
    return float(np.percentile(spans, 5))


def audible_stretches(levels: Audio) -> list[Segment]:
    """Where a channel is audible, from the `levels` of its 5 ms windows."""
    loud = levels > max(AUDIBLE_DBFS, noise_floor(levels) + OVER_FLOOR_DB)
    starts, ends = np.flatnonzero(np.diff(loud, prepend=False, append=False)).reshape(-1, 2).T
    held = ends - starts >= HELD_WINDOWS
    runs = zip((starts[held] * WINDOW_MS).tolist(), (ends[held] * WINDOW_MS).tolist(), strict=True)
    return group_turns((Segment(start, end) for start, end in runs), PHRASE_GAP_MS)


def without_noises(stretches: Sequence[Segment], is_speech: Callable[[Segment], bool]) -> list[Segment]:
    """Drops short sounds that are no speech, such as a key press, unless the agent is only a test tone."""
    long = [one for one in stretches if one.end_ms - one.start_ms > _MAX_NOISE_MS]
    if not all(map(is_speech, long[:1])) or not any(map(is_speech, stretches[:20])):
        return list(stretches)
    return [one for one in stretches if one.end_ms - one.start_ms > _MAX_NOISE_MS or is_speech(one)]


def bleed(own: Audio, other: Audio) -> NDArray[np.bool_]:
    """The windows in which a channel holds only the other one's echo or crosstalk."""
    loud = other > np.percentile(other, 99) - 15
    floor = max(noise_floor(own), AUDIBLE_DBFS - 30)
    if not loud.any() or np.percentile(other, 99) < AUDIBLE_DBFS or np.percentile(own[loud], 30) < floor + 6:
        return np.zeros(len(own), bool)
    # Two people talking at once would be about as loud as each other.
    coupling = float(np.median(own[loud] - other[loud]))
    if coupling > -6:
        return np.zeros(len(own), bool)
    padded = np.pad(other, (_ECHO_TAIL_WINDOWS, 2), "edge")
    recent = np.lib.stride_tricks.sliding_window_view(padded, _ECHO_TAIL_WINDOWS + 3).max(axis=1)
    masked: NDArray[np.bool_] = (own < recent + coupling + 5) & (recent + coupling > floor)
    return masked


def call_marks(
    speech: Sequence[Segment], agent: Sequence[Segment], edges: Edges, length_ms: float
) -> list[Mark]:
    replies = _replies(agent, speech)
    sounds = find_sounds(speech, replies)
    ends = [0.0, *(sound.speech.end_ms for sound in sounds)]
    marks: list[Mark] = [
        sound.mark(edges, after_ms).replace(recorded=True)
        for sound, after_ms in zip(sounds, ends, strict=False)
    ]
    turns = [sound.speech for sound in sounds if not sound.backchannel]
    for number, reply in enumerate(replies, 1):
        index = bisect_left(turns, reply.end_ms, key=lambda turn: turn.start_ms) - 1
        over = turns[index] if index >= 0 and turns[index].start_ms >= reply.start_ms else None
        stopped = over is not None and reply.end_ms <= min(
            over.start_ms + MAX_STOP_MS, over.end_ms + STOP_AFTER_SOUND_MS
        )
        recorder = AttemptRecorder(marks.append, number)
        recorder.sounded(reply.start_ms)
        for start_ms, end_ms in reply.pauses:
            recorder.paused(start_ms, end_ms)
        recorder.fell_silent(reply.end_ms, reply.end_ms if stopped else None)
    return [*sorted(marks, key=lambda mark: mark.at_ms), CallEnd(at_ms=length_ms)]


def _replies(agent: Sequence[Segment], speech: Sequence[Segment]) -> list[ReplySpan]:
    replies = [ReplySpan(one.start_ms, one.end_ms) for one in agent[:1]]
    phrases = group_turns(speech, PHRASE_GAP_MS)
    for before, after in pairwise(agent):
        gap_ms = after.start_ms - before.end_ms
        first = bisect_left(phrases, before.end_ms, key=lambda one: one.end_ms)
        last = bisect_left(phrases, after.start_ms, key=lambda one: one.start_ms)
        between = phrases[first:last]
        aside = gap_ms < _RESUME_MS and all(one.end_ms - one.start_ms <= _ASIDE_MS for one in between)
        # Nor was one that came back while the caller was still talking.
        unfinished = gap_ms < _RESUME_MS and all(one.end_ms > after.start_ms for one in between)
        if aside or unfinished or (not between and gap_ms < TURN_PAUSE_MS):
            reply = replies.pop()
            waited = any(one.start_ms < before.end_ms and one.end_ms <= after.start_ms for one in between)
            pauses = reply.pauses + ((before.end_ms, after.start_ms),) * waited
            replies.append(ReplySpan(reply.start_ms, after.end_ms, pauses))
        else:
            replies.append(ReplySpan(after.start_ms, after.end_ms))
    return replies
