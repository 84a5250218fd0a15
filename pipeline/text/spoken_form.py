"""Written text as a voice should be given it: without markup or emoji, and in English spelled out."""

import re

from pipecat.utils.text.transforms import strip_markdown

from turnscope.core.chunker import sentences
from turnscope.pipeline.text.english import spelled_out
from turnscope.pipeline.text.transforms import plain

# The fences of a code block, whose code is read out, and the rules and edges of a table.
_FRAME = re.compile(r"(?m)(?:```|~~~)(?:\w+[ \t]*$)?|^[ \t]*\|(?:[ |:-]+$)?|\|[ \t]*$")
# Pictographs, arrows and shapes, with what joins and styles them. Elsewhere, a joiner is part of a word.
_EMOJI = re.compile(
    "(?:[\U0001f000-\U0001faff\u2190-\u21ff\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff•©®™"
    "\ufe0f\u20e3\U000e0020-\U000e007f]\u200d?)+"
)
# What is left of markup that began in an earlier piece. Piper takes double brackets for phonemes.
_STRAY_MARKUP = re.compile(r"(?<!\d)\*+|\*+(?!\d)|`+|~~|\b_+|_+\b|(?<!\w)#+(?!\d)|\[\[|\]\]|\]\(\S*\)")
_strip_markdown = plain(strip_markdown)


def spoken_form(text: str, language: str = "en", spell_out: bool = True) -> str:
    """It is empty if nothing is left to say."""
    parts = map(_without_markup, sentences(text, language))
    text = "".join(map(spelled_out, parts) if spell_out and language == "en" else parts)
    text = re.sub(r" +(?=[ ,.!?])", "", text).strip()
    return text if any(map(str.isalnum, text)) else ""


def _without_markup(text: str) -> str:
    text = _STRAY_MARKUP.sub("", _strip_markdown(_FRAME.sub("", text)))
    return _EMOJI.sub(" ", text).replace("|", ",")
