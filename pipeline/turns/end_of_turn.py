"""Has the caller finished, or only paused?"""

import re
from dataclasses import dataclass

from turnscope.pipeline.settings import TurnSettings

# English words that seldom end a turn.
_DANGLING = frozenset(
    "a an the and but or so because if to of for with at from my your our their is are was "
    "i i'm i'd um uh er".split()
)  # fmt: skip
# Callers seldom stop at a greeting or at their name: what they want comes next.
_OPENING = re.compile(
    r"(?:(?:hi|hello|hey|well|yes|yeah|good \w+|there) ?)*(?:(?:my name is|my name's|this is)(?: \w+){1,3})?"
)
# Often a whole answer, and often its start.
_SHORT_ANSWERS = frozenset({"yes", "yeah", "no", "sure", "okay", "ok"})
_DIGITS = frozenset({"zero", "oh", "two", "three", "four", "five", "six", "seven", "eight", "nine"})


@dataclass(frozen=True)
class TurnDecision:
    """End the turn once the silence has lasted this long."""

    silence_ms: float
    reason: str


def judge_words(transcript: str, settings: TurnSettings, english: bool) -> TurnDecision | None:
    """A verdict where the words alone settle it."""
    words = re.findall(r"[\w']+", transcript.lower())
    if not settings.word_cues or not words:
        return None
    patience_ms = max(settings.patience_ms, settings.silence_ms)
    if transcript.endswith(("?", "？", "؟")):
        return TurnDecision(min(settings.quick_ms, settings.silence_ms), "a question")
    if transcript.endswith((",", "，", "、", "...", "…", "-")) or (english and words[-1] in _DANGLING):
        return TurnDecision(patience_ms, "an unfinished sentence")
    if words[-1].isdigit() or (english and words[-1] in _DIGITS):
        return TurnDecision(patience_ms, "a number, which may go on")
    if english and len(words) == 1 and words[0] in _SHORT_ANSWERS:
        return TurnDecision((settings.silence_ms + patience_ms) / 2, "a one-word answer")
    if english and _OPENING.fullmatch(" ".join(words)):
        return TurnDecision(patience_ms, "only a greeting")
    return None


def judge_sound(completeness: float, settings: TurnSettings) -> TurnDecision:
    if completeness >= settings.threshold:
        return TurnDecision(settings.silence_ms, f"Smart Turn heard an ending ({completeness:.2f})")
    return TurnDecision(
        max(settings.patience_ms, settings.silence_ms), f"Smart Turn heard no ending ({completeness:.2f})"
    )
