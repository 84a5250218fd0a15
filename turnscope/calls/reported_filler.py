"""Telling the words before a tool's result from the answer, in a reply that a caller heard as one."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile

from turnscope.instrumentation.marks.kinds import AnswerStart, Doubt, FillerStart, Mark, SoundEnd
from turnscope.watch.heard_replies import RAN_ON
from turnscope.watch.taps.events import TapEvent, WorkEnded, WorkOutput, WorkStarted

# Some services report each word as it starts, so a filler can sound this long after its last report.
_LAST_WORD_MS = 600


def filler_marks(reported: Sequence[TapEvent], audible_ms: float, ending: SoundEnd) -> Iterator[Mark]:
    """As in `watch`, those words are a filler if an answer followed them, or was on its way when cut."""
    starts = [one for one in reported if isinstance(one, WorkStarted)]
    if not (tools := {one.key for one in starts if one.service == "tool"}):
        return
    ends = {one.key: one.at_ms for one in reported if isinstance(one, WorkEnded) and one.service == "tool"}
    result_ms = max(ends.get(tool, math.inf) for tool in tools)
    outputs = [one for one in reported if isinstance(one, WorkOutput) and _letters(one.text)]
    speech = [*outputs, *(one for one in starts if one.service == "tts")]
    if not any(one.at_ms < result_ms for one in speech):
        return
    answer = [one for one in outputs if one.service == "llm" and one.at_ms > result_ms]
    marks = _answer_start(answer, [one for one in outputs if one.service == "tts"], ending) if answer else []
    if marks or ending.status == "cancelled":
        yield FillerStart(at_ms=audible_ms)
        yield from marks


def _answer_start(tokens: Sequence[WorkOutput], spoken: Sequence[WorkOutput], ending: SoundEnd) -> list[Mark]:
    """Where the sound goes on after the filler, or an estimate if no silence parts the two."""
    written_ms, answer = tokens[0].at_ms, _letters("".join(one.text for one in tokens))
    filler = takewhile(
        lambda one: one.at_ms < written_ms or not answer.startswith(_letters(one.text)), spoken
    )
    earliest_ms = max([written_ms, *(one.at_ms for one in filler)])
    for start_ms, end_ms in ending.silences or ():
        if start_ms <= earliest_ms + _LAST_WORD_MS and end_ms >= earliest_ms:
            return [AnswerStart(at_ms=end_ms)]
    if earliest_ms >= (ending.last_audible_ms or 0):
        return []
    return [AnswerStart(at_ms=earliest_ms), Doubt(at_ms=earliest_ms, until_ms=earliest_ms + 1, reason=RAN_ON)]


def _letters(text: str) -> str:
    """TTS reports its words with other spacing and punctuation than the LLM gave them."""
    return "".join(filter(str.isalnum, text)).casefold()
