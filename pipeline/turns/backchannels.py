"""Telling a backchannel, such as "mm-hm", from an interruption."""

import re

from turnscope.pipeline.providers.interfaces import Transcript

_OBJECTIONS = frozenset("wait stop no hold hang sorry actually what but excuse hi hello hey".split())
# As STT spells them: "mm", "uhm", "mahum".
_HUM = re.compile("u*[mh]+|m+[au]?h+[au]?m+")


def is_backchannel(transcript: Transcript, backchannels: str) -> bool:
    """Whether a short sound made over the agent only says "go on". A cough has no words, so it does."""
    words = re.findall(r"\w+", transcript.text.lower())
    known = backchannels.lower().split()
    if all(word in known or _HUM.fullmatch(word) for word in words):
        return True
    return transcript.doubtful and len(words) <= 3 and _OBJECTIONS.isdisjoint(words)
