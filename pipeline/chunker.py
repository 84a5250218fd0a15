"""Cutting streamed text into pieces for TTS: a short first clause if asked, then sentences."""

import re

_CLOSERS = "\"'”’)»」』）"
# A full stop needs the next character to tell it from a decimal point. The others do not.
_SENTENCE_END = re.compile(rf"\.+[{_CLOSERS}]*(?=\s)|[!?。！？।؟…]+[{_CLOSERS}]*|\n")
_CLAUSE_END = re.compile(r"(?<=[^\W\d])[,;:](?=\s|$)|[,;:](?=\s)|[，、；：—]")
_NOT_AN_END = re.compile(r"(?:\b(?:Mrs?|Ms|Dr|Prof|St|vs|e\.g|i\.e|[A-HJ-Z])|^\s*\d+)$")
_WHOLE_WORD = re.compile(r"\S+(?=\s)")
_MARKUP = re.compile(r"[*`#]+|\[\[|\]\]")
# Text with no punctuation at all must still be spoken some time.
_MAX_CHARACTERS = 240


class Chunker:
    def __init__(self, first_clause_words: int, whole_reply: bool = False) -> None:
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
        ends = [match.end() for match in _CLAUSE_END.finditer(self._text)]
        ends = ends or [match.end() for match in _WHOLE_WORD.finditer(self._text)][1:]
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

    def _next_end(self) -> int | None:
        text = self._text
        start = next((index for index, character in enumerate(text) if character.isalnum()), None)
        if start is None:
            return None
        ends = [
            match.end()
            for match in _SENTENCE_END.finditer(text, start)
            if not (match[0] == "." and _NOT_AN_END.search(text[: match.start()]))
        ]
        if self._first_clause_words:
            ends += [match.end() for match in _CLAUSE_END.finditer(text, start)]
            ends += [match.end() for match in _WHOLE_WORD.finditer(text, start)][
                self._first_clause_words - 1 :
            ]
        if len(text) > start + _MAX_CHARACTERS:
            space = text.rfind(" ", start, start + _MAX_CHARACTERS)
            ends.append(space if space > 0 else start + _MAX_CHARACTERS)
        return min(ends, default=None)


def spoken_form(piece: str) -> str:
    """`piece` without the markup that a voice would read out, or Piper take for phonemes."""
    return _MARKUP.sub("", piece).strip()
