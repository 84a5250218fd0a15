"""Whether the side that was taken for the caller's behaves like an agent."""

import re
from collections.abc import Sequence
from statistics import median

from turnscope.instrumentation.detection.speech_edges import Segment, group_turns
from turnscope.instrumentation.detection.turn_grouping import waits_ms

_OFFER = re.compile(r"\b(?:(?:can|may) i (?:help|assist)|thanks?(?: you)? for calling)\b", re.IGNORECASE)
_MIN_WORD_MS = 300


def first_words_ms(speech: Sequence[Segment]) -> float:
    """When a side first says something. A call often opens with a click or a cough that passes for speech."""
    return next((one for one in speech if one.end_ms - one.start_ms >= _MIN_WORD_MS), speech[0]).start_ms


def signs_of_swapping(
    caller: Sequence[Segment], agent: Sequence[Segment], caller_words: str = "", agent_words: str = ""
) -> list[str]:
    """What the supposed caller does that agents do, or nothing if that is too little to go on.

    No sign is enough alone: a caller who speaks first, or at length, is common.
    """
    offers = [_OFFER.search(words) is not None for words in (caller_words, agent_words)]
    if any(offers):
        return [] if offers[1] else ["offers help"]
    if not (caller and agent) or first_words_ms(agent) < first_words_ms(caller):
        return []
    talk_ms = [sum(one.end_ms - one.start_ms for one in side) for side in (caller, agent)]
    theirs, its = waits_ms(agent, caller), waits_ms(caller, agent)
    if len(its) < 2 or not theirs:
        return []
    opening = group_turns(caller, 1000)[0]
    signs = {
        "talks more": talk_ms[0] > 1.1 * talk_ms[1],
        "takes longer to answer": median(theirs) > 1.1 * median(its),
        "has the last word": caller[-1].end_ms > agent[-1].end_ms,
        "opens at length": opening.end_ms - opening.start_ms > 3500,
    }
    found = [sign for sign, shown in signs.items() if shown]
    # A scripted caller's pauses are all the same, and a person's are not.
    scripted = len(theirs) > 1 and max(theirs) - min(theirs) < 100 and not signs["talks more"]
    return ["speaks first", *found] if len(found) >= 2 and not scripted else []
