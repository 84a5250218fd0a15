"""Telling last words that needed no reply from a turn that the agent left unanswered."""

import re

from turnscope.instrumentation.marks.kinds import CallerSpeech

_FAREWELL = re.compile(r"\b(?:(?:good)?bye|thanks?|you too|take care|see you)\b", re.IGNORECASE)


def is_closing(caller: CallerSpeech, words: str | None, call_end_ms: float) -> bool:
    """For the last turn of a call, which got no reply though the agent had spoken before it."""
    return words is not None and "?" not in words and _FAREWELL.search(words) is not None
