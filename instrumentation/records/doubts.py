"""What a turn says of its doubts."""

from collections.abc import Sequence

from turnscope.instrumentation.marks.kinds import Doubt

# A stall's doubt lasts longer by this share, in which the audio that queued behind it is worked through.
CATCH_UP = 0.1


def doubt_sentences(doubts: Sequence[Doubt]) -> list[str]:
    """One for each reason, and one for all the stalls, of which a busy machine makes dozens."""
    stalls = sorted(filter(_is_stall, doubts), key=_stalled_ms, reverse=True)
    sentences = [one.reason for one in stalls[:1]]
    if stalls[1:]:
        count, total_ms = len(stalls), sum(map(_stalled_ms, stalls))
        sentences[0] += f" That was the longest of {count:,} stalls, which took {total_ms:,.0f} ms in all."
    return [*sentences, *dict.fromkeys(one.reason for one in doubts if not _is_stall(one))]


def _is_stall(doubt: Doubt) -> bool:
    """Only a stall's mark gives `stall`, which is false for a short one."""
    return "stall" in doubt.model_fields_set


def _stalled_ms(stall: Doubt) -> float:
    return (stall.until_ms - stall.at_ms) / (1 + CATCH_UP)
