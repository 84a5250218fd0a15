"""Telling last words that needed no reply from a turn that the agent left unanswered."""

import re

from turnscope.instrumentation.marks.kinds import CallerSpeech

_FAREWELL = re.compile(
    r"\b(?:(?:good ?)?bye|thanks?|cheers|you too|you as well|take care|see you|good ?night|have an? \w+ \w+"
    r"|that(?:'s| is| was| will be|'ll be) (?:all|it|everything)"
    r"|gracias|adi[oó]s|hasta luego|merci|au revoir|danke|tsch[uü]ss|auf wieder\w+|obrigad[oa]|tchau|ciao)\b"
)
# All that may stand beside a farewell. Any other word may be a request, with or without its question mark.
_COURTESIES = frozenset(
    "a again ah all alright and appreciate awesome cool day done else excellent fine for going good great "
    "help helpful i i'm is it just later lot lovely ma'am much need needed no nope nothing now oh ok okay "
    "perfect really right sir so soon sounds that that's the then time to today too uh um very was well "
    "wonderful yeah yep yes you your muchas beaucoup vielen sch\u00f6n muito".split()
)
# Without words: last words are short, and whoever says them does not wait long for more.
_MAX_LENGTH_MS, _MAX_WAIT_MS = 8000, 12_000


def is_closing(caller: CallerSpeech, words: str | None, call_end_ms: float) -> bool:
    """For the last turn of a call, which got no reply though the agent had spoken before it.

    A scripted turn needs words that are a farewell and nothing else. In a recording, timing can show it too.
    """
    text = (words or "").lower().replace("’", "'")
    if "?" in text or caller.keys:
        return False
    rest, farewells = _FAREWELL.subn(" ", text)
    others = [word for word in re.findall(r"[\w']+", rest) if word not in _COURTESIES]
    if farewells and not others:
        return True
    if caller.source is not None or not caller.recorded or (len(others) > 3 and not farewells):
        return False
    return caller.end_ms - caller.onset_ms <= _MAX_LENGTH_MS and call_end_ms - caller.end_ms <= _MAX_WAIT_MS
