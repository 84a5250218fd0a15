"""Marks for a call that was recorded elsewhere, from the sounds on its two sides alone."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from turnscope.instrumentation.detection.caller_side import CallerSide, share_within
from turnscope.instrumentation.detection.reply_tracker import MAX_STOP_MS, STOP_AFTER_SOUND_MS, ReplyTracker
from turnscope.instrumentation.detection.sounds import PHRASE_GAP_MS, Sound
from turnscope.instrumentation.detection.speech_edges import Segment, group_turns
from turnscope.instrumentation.detection.turn_grouping import (
    RESUME_MS,
    AgentTalk,
    CallerSound,
    callers_phrases,
    usual_wait_ms,
)
from turnscope.instrumentation.marks.kinds import CallerSpeech, Doubt, Edges, Mark

# An agent that is back within this share of its usual wait, after a short sound, had only paused.
_RESUME_SHARE = 0.6
_ASIDE_MS = 800
_LAST_WORDS_PAUSE_MS = 5000

UNSURE_RESUME = (
    "The agent fell silent for a short sound and spoke again, and a recording does not show "
    "whether it resumed its reply or began another."
)
UNSURE_SPLIT = (
    "The agent said something short in a pause of the caller's. If that was its whole reply, "
    "there are two turns here."
)


def call_marks(caller: CallerSide, agent: Sequence[Sound], edges: Edges) -> list[Mark]:
    """The marks of both sides, in no order. `agent` is every sound on that side."""
    stretches = phrases_of(agent)
    sounds, unsure = _caller_sounds(callers_phrases(caller), stretches)
    ends = [0.0, *(sound.speech.end_ms for sound in sounds)]
    callers = [
        sound.mark(edges, after_ms, caller.keys).replace(recorded=True)
        for sound, after_ms in zip(sounds, ends, strict=False)
    ]
    marks: list[Mark] = [*caller.doubts(stretches), *unsure, *callers]
    tracker = ReplyTracker(marks.append, speaks=any(sound.kind == "speech" for sound in agent))
    events: list[CallerSpeech | Sound] = [*callers, *agent]
    for event in sorted(events, key=lambda one: one.start_ms if isinstance(one, Sound) else one.onset_ms):
        if isinstance(event, Sound):
            tracker.hear(event)
        else:
            tracker.caller_spoke(event)
    tracker.finish()
    return marks


def phrases_of(agent: Sequence[Sound]) -> list[Segment]:
    """Where the agent talks: in words if it has any, and else in test tones or the simulated voice."""
    spoken = [one for one in agent if one.kind == "speech"]
    spoken = spoken or [one for one in agent if one.kind in ("tone", "voice")]
    return group_turns((Segment(one.start_ms, one.end_ms) for one in spoken), PHRASE_GAP_MS)


def _caller_sounds(
    phrases: Sequence[Segment], agent: Sequence[Segment]
) -> tuple[list[CallerSound], list[Doubt]]:
    usual_ms = usual_wait_ms(phrases, agent)
    pauses, doubts = _pauses(agent, phrases, usual_ms)
    sounds = AgentTalk(agent, pauses, usual_ms).sounds_of(phrases)
    # "Thank you" and, a little later, "bye" are one set of last words.
    while agent and len(sounds) > 1 and not sounds[-2].backchannel:
        before, last = sounds[-2].speech, sounds[-1].speech
        if before.end_ms < agent[-1].start_ms or last.start_ms - before.end_ms > _LAST_WORDS_PAUSE_MS:
            break
        sounds[-2:] = [CallerSound(replace(before, end_ms=last.end_ms))]
    turns = [sound.speech for sound in sounds if not sound.backchannel]
    doubts += [
        Doubt(at_ms=one.start_ms, until_ms=one.end_ms, reason=UNSURE_SPLIT)
        for one in agent
        if share_within(one, turns) == 1 and share_within(one, phrases) == 0
    ]
    return sounds, doubts


def _pauses(
    agent: Sequence[Segment], phrases: Sequence[Segment], usual_ms: float
) -> tuple[list[Segment], list[Doubt]]:
    """Where the agent seems to have stopped for a short sound and gone on, as its own marks would say."""
    pauses, doubts = [], []
    for before, after in pairwise(agent):
        first = bisect_left(phrases, before.end_ms - STOP_AFTER_SOUND_MS, key=lambda one: one.end_ms)
        between = phrases[first : bisect_left(phrases, after.start_ms, key=lambda one: one.start_ms)]
        if len(between) != 1 or not _silenced(before, aside := between[0]) or aside.end_ms > after.start_ms:
            continue
        back_ms = after.start_ms - aside.end_ms
        if resumed := back_ms < max(RESUME_MS, min(_RESUME_SHARE * usual_ms, 2 * RESUME_MS)):
            pauses.append(Segment(min(before.end_ms, aside.end_ms - 1), after.start_ms))
        # Sooner than its usual wait it cannot be answering, and much later it cannot be resuming.
        cut = before.end_ms > aside.start_ms
        if (back_ms > usual_ms) if resumed else (cut and back_ms < 2 * RESUME_MS):
            doubts.append(Doubt(at_ms=aside.start_ms, until_ms=aside.end_ms, reason=UNSURE_RESUME))
    return pauses, doubts


def _silenced(phrase: Segment, sound: Segment) -> bool:
    """Whether a short sound began while the agent was talking, and the agent stopped for it."""
    short = sound.end_ms - sound.start_ms <= _ASIDE_MS
    # A reply that is paused between two words seems to have ended just before the sound.
    return short and -60 < phrase.end_ms - sound.start_ms <= MAX_STOP_MS
