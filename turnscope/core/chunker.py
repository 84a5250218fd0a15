"""Cutting streamed text into pieces for TTS: a short first clause if asked, then sentences."""

import re
from collections.abc import Iterator
from itertools import islice

from turnscope.core.sentence_ends import MONTHS, STREET_NAME, ends_sentence

_CLOSERS = "\"'”’)»」』）*_"
# A full stop needs the next character to tell it from a decimal point. The others do not.
_SENTENCE_END = re.compile(rf"\.+[{_CLOSERS}]*(?=\s)|[!?。！？｡।॥؟۔։።፧။។…]+[{_CLOSERS}]*|\n")
_CLAUSE_END = re.compile(r"(?<=[^\W\d])[,;:](?=\s|$)|[,;:](?=\s)|[，、；：—،؛]")
_WHOLE_WORD = re.compile(r"\S+(?=\s)")
_MONTH = "|".join(f"{name}|{name[:3]}" for name in MONTHS)
# How these are said depends on the next word, as in "$2 million", "Dr. Lee", "May 5" and "12 Elm Dr.".
_NEEDS_NEXT_WORD = re.compile(rf"(?:\d(?:\)| ?(?i:[ap]m))?|[.$€£¥₹#–-]|\b(?:{_MONTH})) $|{STREET_NAME}$")
# What is never cut, even while it is unfinished: a Markdown link or image, and a web address.
_UNBROKEN = re.compile(
    r"(?:(?<!\w)!)?\[[^\[\]\n]{0,80}(?:\]\([^)\s]{0,500}(?:\)|$)|\]?$)|(?<!\S)!$"
    r"|(?:\bhttps?:|\bwww\.|\w\.[a-z]{2,}[/?])(?:\S{0,500}$|\S{0,500}[\w/=])",
    re.ASCII,
)
_MASK = "Ƣ"
_NOT_MASK = re.compile(f"[^{_MASK}]")
# Text with no punctuation at all must still be spoken some time.
_MAX_CHARACTERS = 240
_MAX_ADDRESS = 600


class Chunker:
    def __init__(self, first_clause_words: int, whole_reply: bool = False, language: str = "en") -> None:
        self._language = language
        self._whole_reply = whole_reply
        self._first_clause_words = first_clause_words
        self._text = ""

    def feed(self, text: str) -> list[str]:
        """The pieces that `text` completes. Joined, all the pieces give back the text."""
        self._text += text
        pieces = []
        while not self._whole_reply and (end := self._next_end()) is not None:
            pieces.append(self._text[:end])
            self._text = self._text[end:]
            self._first_clause_words = 0
        return pieces

    def hurry(self) -> list[str]:
        """What can be said now, as the audio is running out: to the last clause, or the last word."""
        text = self._masked()
        ends = [match.end() for match in _CLAUSE_END.finditer(text)] or _word_ends(text, 0, 2)
        if not ends or not any(map(str.isalnum, self._text[: ends[-1]])):
            return []
        piece, self._text = self._text[: ends[-1]], self._text[ends[-1] :]
        return [piece]

    def drop_unfinished(self) -> None:
        """Another reply follows, with a space to part it from the pieces so far."""
        self._text = " "

    def flush(self) -> list[str]:
        rest, self._text = self._text, ""
        return [rest] if any(map(str.isalnum, rest)) else []

    def _masked(self, length: int | None = None) -> str:
        """The text, with a rare letter in place of what must stay whole."""
        return _UNBROKEN.sub(lambda match: _MASK * len(match[0]), self._text[:length])

    def _next_end(self) -> int | None:
        start = next((index for index, character in enumerate(self._text) if character.isalnum()), None)
        if start is None:
            return None
        limit = start + _MAX_CHARACTERS
        text = self._masked(limit + _MAX_ADDRESS)
        ends = list(islice(self._sentence_ends(text, start), 1))
        if self._first_clause_words:
            ends += [match.end() for match in _CLAUSE_END.finditer(text, start)]
            ends += _word_ends(text, start, self._first_clause_words)
        if len(text) > limit and (space := text.rfind(" ", start, limit)) > 0:
            ends.append(space)
        elif len(text) > limit and (unmasked := _NOT_MASK.search(text, limit)):
            ends.append(unmasked.start())
        return min(ends, default=None)

    def _sentence_ends(self, text: str, start: int) -> Iterator[int]:
        for match in _SENTENCE_END.finditer(text, start):
            before, after = text[: match.start()], text[match.end() :]
            if len(before) > start + _MAX_CHARACTERS:
                return
            if match[0].rstrip("*_") != "." or ends_sentence(before, after, self._language):
                yield match.end()


def _word_ends(text: str, start: int, least_words: int) -> list[int]:
    words = list(_WHOLE_WORD.finditer(text, start))[least_words - 1 :]
    return [word.end() for word in words if not _NEEDS_NEXT_WORD.search(f"{text[: word.end()][-60:]} ")]


def sentences(text: str, language: str = "en") -> list[str]:
    chunker = Chunker(0, language=language)
    return chunker.feed(text) + chunker.flush()
