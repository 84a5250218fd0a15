"""Marks for a call that was recorded elsewhere, from the sounds on its two sides alone."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from turnscope.instrumentation.detection.caller_side import share_within
from turnscope.instrumentation.detection.reply_tracker import MAX_STOP_MS, STOP_AFTER_SOUND_MS, ReplyTracker
from turnscope.instrumentation.detection.sound_finder import PHRASE_GAP_MS, Sound
from turnscope.instrumentation.detection.speech_edges import TURN_PAUSE_MS, Segment, group_turns
from turnscope.instrumentation.detection.turn_grouping import CallerSound, ReplySpan, find_sounds
from turnscope.instrumentation.marks.kinds import CallEnd, CallerSpeech, Doubt, Edges, Mark

# An agent that is back this soon after a short sound that silenced it had only paused. So had one that is
# back well within its usual wait.
_RESUME_MS, _RESUME_SHARE = 1100, 0.6
_ASIDE_MS = 800
# A caller's pause that is shorter than the agent's usual wait gave it no chance to answer, up to this.
_MAX_PAUSE_MS = 4000
_LAST_WORDS_PAUSE_MS = 5000
_REPLY_END_MS = 1500

UNSURE_RESUME = (
    "The agent fell silent for a short sound and spoke again, and a recording does not show "
    "whether it resumed its reply or began another."
)
UNSURE_SPLIT = (
    "The agent said something short in a pause of the caller's. If that was its whole reply, "
    "there are two turns here."
)


def call_marks(
    speech: Sequence[Segment],
    agent: Sequence[Sound],
    edges: Edges,
    length_ms: float,
    keys: Sequence[Segment] = (),
    doubts: Sequence[Doubt] = (),
) -> list[Mark]:
    """`speech` and `keys` are the caller's, and `agent` is every sound on the other side."""
    speaks = any(sound.kind == "speech" for sound in agent)
    phrases = phrases_of(agent)
    presses = [replace(press, text="") for press in keys]
    speech = sorted([*speech, *presses], key=lambda one: one.start_ms)
    sounds, unsure = _caller_sounds(speech, phrases)
    ends = [0.0, *(sound.speech.end_ms for sound in sounds)]
    callers = [
        sound.mark(edges, after_ms).replace(recorded=True, **_keys_in(sound.speech, keys))
        for sound, after_ms in zip(sounds, ends, strict=False)
    ]
    marks: list[Mark] = [*doubts, *unsure, *callers]
    tracker = ReplyTracker(marks.append, _REPLY_END_MS, speaks)
    events: list[CallerSpeech | Sound] = [*callers, *agent]
    for event in sorted(events, key=lambda one: one.start_ms if isinstance(one, Sound) else one.onset_ms):
        if isinstance(event, Sound):
            tracker.hear(event)
        else:
            tracker.caller_spoke(event)
    tracker.finish()
    return [*sorted(marks, key=lambda mark: mark.at_ms), CallEnd(at_ms=length_ms)]


def phrases_of(agent: Sequence[Sound]) -> list[Segment]:
    """Where the agent talks: in words if it has any, and else in test tones or the simulated voice."""
    spoken = [one for one in agent if one.kind == "speech"]
    spoken = spoken or [one for one in agent if one.kind in ("tone", "voice")]
    return group_turns((Segment(one.start_ms, one.end_ms) for one in spoken), PHRASE_GAP_MS)


def waits_ms(first: Sequence[Segment], second: Sequence[Segment]) -> list[float]:
    """The silences after which `second` took over from `first`."""
    both = sorted([(one.start_ms, one.end_ms, side) for side in (0, 1) for one in (first, second)[side]])
    return [b[0] - a[1] for a, b in pairwise(both) if (a[2], b[2]) == (0, 1) and b[0] >= a[1]]


def _keys_in(sound: Segment, keys: Sequence[Segment]) -> dict[str, str]:
    pressed = "".join(press.text for press in keys if sound.start_ms <= press.start_ms < sound.end_ms)
    return {"keys": pressed} if pressed else {}


def _caller_sounds(
    speech: Sequence[Segment], agent: Sequence[Segment]
) -> tuple[list[CallerSound], list[Doubt]]:
    """Does what a script does for a live call: says which of the caller's sounds are turns."""
    phrases = group_turns(speech, PHRASE_GAP_MS)
    usual_ms = median(waits_ms(phrases, agent) or [0])
    replies, doubts = _reply_spans(agent, phrases, usual_ms)
    sounds = find_sounds(speech, replies, min(max(usual_ms, TURN_PAUSE_MS), _MAX_PAUSE_MS))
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


def _reply_spans(
    agent: Sequence[Segment], phrases: Sequence[Segment], usual_ms: float
) -> tuple[list[ReplySpan], list[Doubt]]:
    """The agent's phrases, joined across the gaps in which the caller did not take the floor."""
    replies, doubts = [ReplySpan(one.start_ms, one.end_ms) for one in agent[:1]], []
    for before, after in pairwise(agent):
        first = bisect_left(phrases, before.end_ms - STOP_AFTER_SOUND_MS, key=lambda one: one.end_ms)
        last = bisect_left(phrases, after.start_ms, key=lambda one: one.start_ms)
        between, gap_ms = phrases[first:last], after.start_ms - before.end_ms
        pauses: tuple[tuple[float, float], ...] = ()
        # An agent that came back while the caller was still talking was not answering.
        joins = gap_ms < (_RESUME_MS if between else _REPLY_END_MS) and all(
            one.end_ms > after.start_ms for one in between
        )
        if not joins and len(between) == 1 and _silenced(before, aside := between[0]):
            back_ms = after.start_ms - aside.end_ms
            joins = back_ms < max(_RESUME_MS, min(_RESUME_SHARE * usual_ms, 2 * _RESUME_MS))
            pauses = ((min(before.end_ms, aside.end_ms - 1), after.start_ms),)
            # Sooner than its usual wait it cannot be answering, and much later it cannot be resuming.
            cut = before.end_ms > aside.start_ms
            if (back_ms > usual_ms) if joins else (cut and back_ms < 2 * _RESUME_MS):
                doubts.append(Doubt(at_ms=aside.start_ms, until_ms=aside.end_ms, reason=UNSURE_RESUME))
        if joins:
            reply = replies.pop()
            replies.append(ReplySpan(reply.start_ms, after.end_ms, reply.pauses + pauses))
        else:
            replies.append(ReplySpan(after.start_ms, after.end_ms))
    return replies, doubts


def _silenced(phrase: Segment, sound: Segment) -> bool:
    """Whether a short sound began while the agent was talking, and the agent stopped for it."""
    short = sound.end_ms - sound.start_ms <= _ASIDE_MS
    # A reply that is paused between two words seems to have ended just before the sound.
    return short and -60 < phrase.end_ms - sound.start_ms <= MAX_STOP_MS
