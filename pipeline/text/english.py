"""An English sentence with its prices, times, dates, addresses and abbreviations as a person says them.

Plain numbers stay in digits, which every voice can read.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from num2words import num2words
from pipecat.utils.text import transforms

from turnscope.core.sentence_ends import MONTHS, STREET_NAME, WEEKDAYS
from turnscope.pipeline.text.transforms import plain

_Rule = Callable[[str], str]

_ABBREVIATIONS = {
    **{"Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Prof": "Professor", "Jr": "Junior", "Sr": "Senior"},
    **{"Ave": "Avenue", "Blvd": "Boulevard", "Rd": "Road", "Ln": "Lane", "Hwy": "Highway", "Mt": "Mount"},
    **{"Apt": "Apartment", "Ste": "Suite", "Dept": "Department", "Ltd": "Limited", "etc": "et cetera"},
    **{"e.g": "for example", "i.e": "that is", "vs": "versus", "approx": "about", "Approx": "About"},
    **{"St": "Street", "Dr": "Doctor", "Tues": "Tuesday", "Thur": "Thursday", "Thurs": "Thursday"},
    **{day[:3]: day for day in WEEKDAYS[:5]},
}
_COUNTED = {"hr": "hour", "min": "minute", "sec": "second", "lb": "pound"}
_FRACTIONS = {"1/2": "one half", "1/3": "one third", "1/4": "one quarter", "3/4": "three quarters"}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_SIGNS = {".": "dot", "/": "slash", "-": "dash", "_": "underscore"}
_FULL_NAMES = {name[:3]: name for name in WEEKDAYS + MONTHS}

_MONTH = rf"(?:{'|'.join(MONTHS)})"
_SHORT_MONTH = rf"(?:Sept|{'|'.join(name[:3] for name in MONTHS)})"
_DAY = rf"(?:{'|'.join(WEEKDAYS)}|Sat|Sun)"
_CURRENCY = "[$€£¥₹]"
_AMOUNT = r"\d+(?:,\d{3})*(?:\.\d+)?"
_HALF_OF_DAY = r"(?i:[ap]\.?m)\b"
_O_CLOCK = "o'clock"
_DASH = r" ?[-–] ?"
# Of a number that is no part of a longer one, or of a code.
_FIRST, _LAST = r"(?<![\w:/-])(?<!\d[.,])", r"(?![\w/-]|[.,:]\d)"

_expand_currency = plain(transforms.expand_currency)


def _rule(pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> _Rule:
    return partial(re.compile(pattern).sub, replacement)


def _web_address(match: re.Match[str]) -> str:
    """Nobody reads out the scheme or the query."""
    return re.sub(r"[./_-]", lambda sign: f" {_SIGNS[sign[0]]} ", match[1].rstrip("/"))


def _digit_groups(match: re.Match[str]) -> str:
    groups = ", ".join(" ".join(group) for group in re.findall(r"\d+", match[0]))
    return f"plus {groups}" if match[0][0] == "+" else groups


def _price(match: re.Match[str]) -> str:
    """Pipecat knows whole units and cents, and would make "$2.5 million" two dollars and fifty cents."""
    sign, amount, scale = match[1], match[2], (match[3] or "").strip().lower()
    if scale or len(amount.partition(".")[2]) > 2:
        units = _expand_currency(f"{sign}2").split()[-1]
        return " ".join(filter(None, (amount, _SCALES.get(scale, scale), units)))
    return re.sub(r"^zero \w+ and |,", "", _expand_currency(sign + amount))


def _time(match: re.Match[str]) -> str:
    hour, minute = int(match[1]), int(match[2])
    if minute:
        return f"{num2words(hour)} {'oh ' * (minute < 10)}{num2words(minute)}"
    if re.match(r" ?(?:[AP]M\b|o.clock)", match.string[match.end() :]):
        return f"{num2words(hour)}"
    return f"{num2words(hour)} {'hundred' if hour > 12 else _O_CLOCK}" if hour else "midnight"


def _numeric_date(match: re.Match[str]) -> str:
    """Where countries differ on which number is the month, the numbers are read as they stand."""
    first, second, year = int(match[1]), int(match[2]), match[3]
    if first == second or min(first, second) <= 12 < max(first, second):
        return f"{MONTHS[min(first, second) - 1]} {max(first, second)}, {year}"
    return f"{first}, {second}, {year}"


# The order matters: each rule takes its digits out of the way of those after it.
_RULES: list[_Rule] = [
    plain(transforms.email_to_speech),
    _rule(
        r"\b(?:https?://|(?=www\.|[\w-]+\.(?:com|org|net|gov|edu|io)\b))(?:www\.)?"
        r"([\w./-]*[\w/])(?:[?#]\S*[\w/=])?",
        _web_address,
    ),
    _rule(rf"{STREET_NAME}(?:St|Dr)\b", lambda m: m[0][:-2] + ("Street" if m[0][-1] == "t" else "Drive")),
    _rule(r"\bSt\b(?=\.? [A-Z])", "Saint"),
    _rule(r"( [A-Z]\w+) Dr\b(?!\.? [A-Z])", r"\1 Drive"),
    _rule(
        rf"\b(?:{'|'.join(map(re.escape, _ABBREVIATIONS))})\b(?!\.\w|['’])", lambda m: _ABBREVIATIONS[m[0]]
    ),
    _rule(r"(?:\b[Nn]o\. ?|(?<!\w)#)(?=\d)", "number "),
    _rule(r"\b[Ee]xt\.? ?(?=\d)", "extension "),
    _rule(rf"\b({_DAY})\.?{_DASH}({_DAY})\b", r"\1 to \2"),
    _rule(
        rf"(?:(?<=day to )|(?<=\bon )|(?<=day and ))S(?:at|un)\b(?! [A-Z][a-z])"
        rf"|\bS(?:at|un)\b(?=\.?,? (?:\d|{_SHORT_MONTH}\b|{_MONTH}\b|(?:to|and) {_DAY}\b))"
        rf"|\b{_SHORT_MONTH}\b\.?(?= \d)",
        lambda match: _FULL_NAMES[match[0][:3]],
    ),
    _rule(r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b", lambda m: f"{MONTHS[int(m[2]) - 1]} {int(m[3])}, {m[1]}"),
    _rule(r"\b(0?[1-9]|[12]\d|3[01])/(0?[1-9]|[12]\d|3[01])/(\d{4})\b", _numeric_date),
    _rule(
        rf"{_FIRST}(?:\+\d{{1,3}}(?:[ .-]?\(?\d{{2,4}}\)?){{2,5}}"
        rf"|(?:1[ .-])?(?:\(\d{{3}}\) ?|\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}}|\d{{3}}-(?!\d\d00)\d{{4}}){_LAST}",
        _digit_groups,
    ),
    _rule(rf"(?<=\d) ?{_HALF_OF_DAY}", lambda match: f" {match[0].strip()[0].upper()}M"),
    _rule(rf"({_CURRENCY})({_AMOUNT}){_DASH}\1?({_AMOUNT})", r"\2 to \1\3"),
    _rule(rf"{_FIRST}(\d{{1,3}}(?::\d\d)?(?: [AP]M)?)\.?{_DASH}(?=\d{{1,3}}(?::\d\d)?{_LAST})", r"\1 to "),
    _rule(r"(?<=\d)/(?=(?:hour|hr|day|night|week|month|year|person)\b)", " per "),
    _rule(rf"({_CURRENCY}\d+),(\d\d)\b", r"\1.\2"),
    _rule(rf"({_CURRENCY}) ?({_AMOUNT})( (?:thousand|[mb]illion|trillion)\b|(?i:[kmb]|bn)\b)?", _price),
    _rule(r"\b([Aa]n? [a-z-]+ (?:dollar|euro|pound))s(?= [a-z])", r"\1"),
    _rule(r"(?<![\d:])([01]?\d|2[0-3]):([0-5]\d)(?![\d:])", _time),
    _rule(
        rf"\b({_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?,?|[Ii]n|[Ss]ince) ((?:19|20)\d\d){_LAST}",
        lambda match: f"{match[1]} {num2words(int(match[2]), to='year')}",
    ),
    _rule(
        rf"\b({_MONTH}) ([0-2]?\d|3[01]){_LAST}(?! [AP]M)",
        lambda match: f"{match[1]} {num2words(int(match[2]), to='ordinal')}",
    ),
    # A long number with no commas is a code, unless it is round.
    _rule(rf"{_FIRST}\d{{5,}}(?<!000){_LAST}", _digit_groups),
    _rule(r"\b24/7\b", "twenty-four seven"),
    _rule(rf"(?<=\d )1/2{_LAST}", "and a half"),
    _rule(rf"{_FIRST}(?:{'|'.join(_FRACTIONS)}){_LAST}", lambda match: _FRACTIONS[match[0]]),
    _rule(r"° ?([CF])\b", lambda match: f" degrees {'Celsius' if match[1] == 'C' else 'Fahrenheit'}"),
    _rule(
        rf"({_AMOUNT}) ?({'|'.join(_COUNTED)})s?\b",
        lambda match: f"{match[1]} {_COUNTED[match[2]]}{'s' * (match[1] != '1')}",
    ),
    # Pipecat would read "5G" and "seat 4L" as grams and liters.
    _rule(r"(?<=\d)(?=[GLM]\b)", " "),
    plain(transforms.expand_units),
    _rule(r"~ ?(?=\w)", "about "),
    _rule(r"(?<=\d)\*(?=\d)", " times "),
    # Inside a sentence, a full stop is an abbreviation's, and would stop the voice. An initial keeps its own.
    _rule(r"(?<=[A-Za-z.][A-Za-z])\.(?=[,;:!?]| +[^\s])", ""),
]


def spelled_out(sentence: str) -> str:
    for rule in _RULES:
        # A number may be too long to have a name.
        with suppress(OverflowError, ValueError):
            sentence = rule(sentence)
    return sentence
