"""Telling a backchannel, such as "mm-hm", from an interruption or an answer."""

import re
from dataclasses import dataclass

from turnscope.pipeline.playout import Playback
from turnscope.pipeline.providers.interfaces import Transcript
from turnscope.pipeline.settings import BargeInSettings

_OBJECTIONS = frozenset("wait stop no hold hang sorry actually what who but excuse hi hello".split())
# As STT spells them: "mm", "uhm", "mahum", "buh-hah".
_HUM = re.compile("u*[mh]+|m+[au]?h+[au]?m+|buh|hah")
# STT's probability for a first word such as "yeah": enough by itself, and enough for a sound like a hum.
_ASSENT, _HUMMED_ASSENT = 0.2, 0.03
# STT makes these of other short words, such as "off", so it has to be surer of them.
_VOWELS, _VOWEL_ASSENT = (["oh"], ["ah"]), 0.6
# Few words are as short as the first, and no backchannel that STT cannot spell is as long as the second.
_SHORTEST_WORD_MS, _LONGEST_MS = 250, 1000
_MAX_WORDS = 3

# These open a sentence more often than they stand alone, so the reply waits this much longer for the rest.
_OPENERS, _OPENER_MS = frozenset({"yes", "um", "uh"}), 400
# The VAD often hears only a syllable of a soft start, so a scrap of sound may be followed by the rest.
_FRAGMENT_MS = 200

# "Yes" over a reply's last words is an answer, whatever they are.
_LAST_WORDS_MS = 400
_QUESTION = re.compile(r"[^.?!。？！؟]+[?？؟]")
_OPEN_QUESTION = re.compile(r"(?:^|,)\W*(?:and |so )?(?:how|what|when|where|which|who|why)\b", re.IGNORECASE)
# A question can still be answered when this many characters, about a second, have followed it.
_LATE_CHARACTERS = 15


@dataclass(frozen=True)
class ShortSound:
    """A sound that the caller made over a reply."""

    transcript: Transcript
    spoken_ms: float = 500
    hummed: bool = False
    # The reply had only just begun, so this may be the rest of the caller's turn.
    rejoins: bool = False
    # That turn had seemed unfinished, too.
    expected: bool = False

    @property
    def words(self) -> list[str]:
        return re.findall(r"\w+", self.transcript.text.lower())

    @property
    def is_fragment(self) -> bool:
        """Whether it is too short for a word, and STT made nothing of it that says "go on"."""
        unclear = self.transcript.doubtful and (self.transcript.assent or 0) < _ASSENT
        return self.spoken_ms < _SHORTEST_WORD_MS and (unclear or not self.words)


def resume_after_ms(sound: ShortSound, playback: Playback, settings: BargeInSettings) -> float | None:
    """The silence after which the reply goes on, or None if it must stop."""
    if not is_backchannel(sound, settings.backchannels) or (sound.words and is_answer(playback)):
        return None
    if sound.words and _OPENERS.issuperset(sound.words):
        return settings.resume_ms + _OPENER_MS
    return settings.resume_ms + (_FRAGMENT_MS if sound.is_fragment else 0)


def is_backchannel(sound: ShortSound, backchannels: str) -> bool:
    """Whether it only says "go on". A cough has no words, so it does."""
    words, assent = sound.words, sound.transcript.assent
    if not words:
        return True
    # In dictation "oh" is a digit, and "I see" two letters.
    if sound.expected:
        return False
    known = backchannels.lower().split()
    if all(word in known or _HUM.fullmatch(word) for word in words):
        return words not in _VOWELS or assent is None or assent >= _VOWEL_ASSENT
    # From here on the words are a guess, which must not cost the caller anything that they meant.
    if len(words) > _MAX_WORDS or sound.spoken_ms > _LONGEST_MS or not _OBJECTIONS.isdisjoint(words):
        return False
    if sound.rejoins or any(map(str.isdigit, words)):
        return False
    if sound.hummed and (sound.transcript.doubtful if assent is None else assent >= _HUMMED_ASSENT):
        return True
    return sound.transcript.doubtful and (sound.spoken_ms < _SHORTEST_WORD_MS or (assent or 0) >= _ASSENT)


def is_answer(playback: Playback) -> bool:
    """Whether "yes" would answer the agent, which has half asked a yes-or-no question or has all but done."""
    if playback.whole_text is not None and playback.queued_ms < _LAST_WORDS_MS:
        return True
    return any(
        sum(question.span()) / 2 <= len(playback.heard_text) <= question.end() + _LATE_CHARACTERS
        and not _OPEN_QUESTION.search(question[0])
        for question in _QUESTION.finditer(playback.whole_text or playback.heard_text)
    )
