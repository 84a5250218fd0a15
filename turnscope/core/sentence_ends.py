"""Whether a full stop ends a sentence, decided on as little of the text after it as can be."""

import re

# The splitter that Pipecat uses. Importing it through Pipecat would slow a probe's start by a second.
from sentencex import segment

WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
MONTHS = "January February March April May June July August September October November December".split()
_DAY_OR_MONTH = "|".join(f"{name}|{name[:3]}" for name in WEEKDAYS + MONTHS)
# What makes the "St." or "Dr." after it a street: "12 Elm", but not "5 PM" or "on Friday".
STREET_NAME = (
    rf"\b(?:(?:\d+\w?|[Oo]n) (?:(?!(?:{_DAY_OR_MONTH}|[AP]\.?M)\b)[A-Z][\w'’]*\.? ){{1,3}}"
    r"|(?<![a-z] the )\d+(?:st|nd|rd|th) )"
)

# sentencex splits after the wrong ones of these: before "The" or a weekday, and not before a plain noun.
_LEADS_ON = re.compile(
    r"\b(?:Mrs?|Ms|Dr|Prof|St|Mt|Sra|Srta|Mme|Apt|Ste|vs|e\.g|i\.e|[Aa]pprox|[Tt]el)$|(?:^|\n)\W*\d{1,2}$"
)
_MAY_CLOSE = re.compile(
    rf"(?:{STREET_NAME}(?:St|Dr)|\b(?:Ave|Blvd|Rd|Ln|Inc|Ltd|Jr|etc|hrs?|mins?|lbs?|oz|ft)"
    r"|\b(?:Mon|Tues?|Wed|Thu|Thurs?|Fri|Sat|Sun)|(?<![A-Za-z])(?i:[ap]\.m))$"
)
_CARRIES_ON = re.compile(
    rf"(?:{_DAY_OR_MONTH}|Eastern|Central|Mountain|Pacific|[A-Z]{{1,3}}T|UTC|[NS][EW]?|[EW]|Suite|Ste|Apt)\b"
)
# sentencex takes English words such as "me", "ok" and "miss" for abbreviations, whatever follows them.
_PLAIN_WORD = re.compile(r"[a-z]+|I|OK|Ok|No|May")
_NEXT_WORD = re.compile(r"\W*(\w+)(\W?)")
_CONTEXT = 60


def ends_sentence(before: str, after: str, language: str) -> bool | None:
    """Of a full stop between the two texts, with white space after it. None until more text has come."""
    before = before[-_CONTEXT:]
    may_close = _MAY_CLOSE.search(before)
    if not may_close and _LEADS_ON.search(before):
        return False
    last_word = before.rpartition(" ")[2].lstrip("\"'“‘«(")
    # A quotation or a bracket would hide all its sentence ends from the splitter.
    if not may_close and _splits(f"so {last_word}", " Xx", language):
        return True
    if (following := _NEXT_WORD.match(after)) is None:
        return None
    word, is_whole = following.groups()
    if language == "en" and not may_close and _PLAIN_WORD.fullmatch(last_word):
        return not word[0].isdigit()
    if word[0].islower() or word[0].isdigit():
        return False
    if not is_whole:
        return None
    return not _CARRIES_ON.match(word) if may_close else _splits(f"so {last_word}", f" {word} xx", language)


def _splits(before: str, after: str, language: str) -> bool:
    return len(segment(language, f"{before}.{after}")) > 1
