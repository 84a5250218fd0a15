"""Keeping users' text as text."""

import unicodedata

from turnscope.core.unicode import well_formed

# The bidirectional overrides, which would let a transcript reorder the text around it.
_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def plain(text: str) -> str:
    """Users' text, with nothing in it that a terminal would obey."""
    return "".join(
        " " if character.isspace() else "\ufffd" if _is_control(character) else character
        for character in well_formed(text)
    )


def _is_control(character: str) -> bool:
    return unicodedata.category(character) == "Cc" or character in _REORDERING
