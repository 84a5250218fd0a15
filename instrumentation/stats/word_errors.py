"""Word errors, counted so that spelling out a number or adding a comma is not one."""

import re
import unicodedata

import jiwer
from num2words import num2words

_ANNOTATION = re.compile(r"\[[^\]]*\]|<[^>]*>")
# Scripts written without spaces are scored by character.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])")
_FILLERS = {"uh", "um", "er", "erm", "ah"}
_SPELLINGS = {"ok": "okay", "mr": "mister", "mrs": "missus", "dr": "doctor", "alright": "all right"}


def word_errors(reference: str, transcript: str, language: str = "en") -> tuple[int, int]:
    """Errors, and words in the reference. 135 may be a number or three digits: the nearer counts."""
    counts = []
    for by_digit in (False, True):
        expected, heard = (words(text, language, by_digit) for text in (reference, transcript))
        if not expected:
            return 0, 0
        result = jiwer.process_words(" ".join(expected), " ".join(heard))
        counts.append((result.substitutions + result.deletions + result.insertions, len(expected)))
    return min(counts)


def words(text: str, language: str = "en", by_digit: bool = False) -> list[str]:
    text = _ANNOTATION.sub(" ", unicodedata.normalize("NFKC", text).lower())
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    if language == "en":
        text = re.sub(r"\$(\d+)", r"\1 dollars", text).replace("%", " percent")
        text = re.sub(r"(?<=\d) ?([ap])m\b", r" \1 m", text)
    text = re.sub(r"\d+", lambda number: f" {_spell(number[0], language, by_digit)} ", text)
    text = re.sub("['’]", "", text)
    text = "".join(" " if unicodedata.category(character)[0] in "PSC" else character for character in text)
    found = _UNSPACED.sub(r" \1 ", text).split()
    if language != "en":
        return found
    return " ".join(_SPELLINGS.get(word, word) for word in found if word not in _FILLERS).split()


def _spell(digits: str, language: str, by_digit: bool) -> str:
    parts = list(digits) if by_digit or digits[0] == "0" or len(digits) > 12 else [digits]
    try:
        return " ".join(num2words(int(part), lang=language) for part in parts)
    except NotImplementedError:
        return digits
