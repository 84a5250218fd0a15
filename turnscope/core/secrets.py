"""Keeping keys out of messages and files. Servers quote the key that they refuse, and libraries the URL."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from turnscope.core.unicode import well_formed

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(r"key|token|secret|passw|passcode|\bpin$|_pin$|auth|credential|sig", re.IGNORECASE)
# Stricter, for what is seldom a key: numbers, as in stop_token, and whole tables.
_SECRET_ENDING = (
    r"(?:(?<![a-z])(?:(?:api|access|secret)?key|pin)|(?:^-*|api|access|auth|bearer|session|refresh)[_-]?token"
    r"|secret|passw(?:or)?d|passcode|credential|auth(?:orization)?|signature)"
)
_HOLDS_SECRET = re.compile(rf"(?:{_SECRET_ENDING}|credentials|secrets|keys|passwords)$", re.IGNORECASE)
_LABEL = re.compile(rf"[\w-]*{_SECRET_ENDING}", re.IGNORECASE)
_LABELLED = re.compile(rf"({_LABEL.pattern})(\s*[:=]\s*)(.+)", re.IGNORECASE)
_LOGIN = re.compile(r"^(\w+://|).*@", re.DOTALL)
# Not a word, a region or a date: long, or letters and digits run together.
_MAY_BE_KEY = re.compile(r".{16}|(?=[^\W_]*\d)[^\W_]{8}")
# A long run of letters with a digit in it, or a UUID.
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{20}|[\da-f]{8}(-[\da-f]{4}){3}-")
_URL = re.compile(r"\b(?:https?|wss?)://[^\s'\"<>]+")
_QUERY = re.compile(r"(?<=[\w/])\?[\w.-]+=[^\s'\"<>]*")
_PLAIN_NAMES = ("model", "api-version", "intent", "encoding")
_MIN_LENGTH, _LONG = 4, 8
_MAX_MESSAGE = 400

# One set for the process, since a key is a secret whichever part of it comes to print one.
_known: set[str] = set()


def remember(secret: str | None) -> None:
    if secret and len(secret) >= _MIN_LENGTH:
        # A server may quote it as it came in a URL, or in JSON.
        _known.update((secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1]))


def remember_url(url: str) -> None:
    parts = urlsplit(url)
    query = [
        value
        for name, value in parse_qsl(parts.query)
        if is_secret_name(name) or (_MAY_BE_KEY.search(value) and name not in _PLAIN_NAMES)
    ]
    path = [segment for segment in parts.path.split("/") if _RANDOM.search(segment)]
    for secret in (parts.password or parts.username or "", *query, *path):
        remember(secret)
        remember(unquote(secret))


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None and not re.search("keyterm|keyword|tokens", name, re.I)


def public_url(url: str) -> str:
    """`url` without its password, its query, or a part of its path that looks random. Each may be a key."""
    parts = urlsplit(url)
    path = "/".join(HIDDEN if _RANDOM.search(segment) else segment for segment in parts.path.split("/"))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"


def public_link(url: str) -> str:
    """An address for people to open, without its password or query. It need not be a valid URL."""
    return _LOGIN.sub(r"\1", url).partition("?")[0]


def public_table(table: dict[str, Any]) -> dict[str, Any]:
    """Parameters as they may be stored."""
    # A header or an argument is often given as {name = "Authorization", value = "..."}.
    label = table.get("name", table.get("key")) if "value" in table else None
    names = {"value": label, "key": "name"} if isinstance(label, str) else {}
    return {name: _public_value(names.get(name, name), value) for name, value in table.items()}


def keys_in(table: dict[str, Any]) -> list[str]:
    """The parameters' secrets that look like keys. Any other may be a plain word of a reply."""

    def hidden(given: Any, shown: Any) -> list[str]:
        if isinstance(given, dict):
            # OpenAI's prompt_cache_key is a label, such as the agent's name.
            return [one for name in given if "cache" not in name for one in hidden(given[name], shown[name])]
        if isinstance(given, list | tuple):
            return [one for pair in zip(given, shown, strict=True) for one in hidden(*pair)]
        return [] if given == shown else re.split(r"[\s:=]+", str(given))

    words = hidden(table, public_table(table))
    return [word for word in words if word in _known and _MAY_BE_KEY.search(word)]


def _public_value(name: str, value: Any) -> Any:
    if isinstance(value, dict) and _HOLDS_SECRET.search(name):
        return {inner: _public_value(name, one) for inner, one in value.items()}
    if isinstance(value, dict):
        return public_table(value)
    if isinstance(value, list | tuple):
        # So that ["x-api-key", "..."] and ["--password", "..."] hide their second half.
        labels = [one if isinstance(one, str) and _LABEL.fullmatch(one) else name for one in (None, *value)]
        own = [name if is_secret_name(name) else label for label in labels]
        return [_public_value(label, one) for label, one in zip(own, value, strict=False)]
    if isinstance(value, str) and is_secret_name(name):
        remember(value)
        # A server quotes the key without its "Bearer".
        if len(words := value.split()) == 2 and len(words[1]) >= _LONG:
            remember(words[1])
        return HIDDEN
    if isinstance(value, str):
        label, separator, rest = found.groups() if (found := _LABELLED.fullmatch(value)) else ("", "", "")
        return f"{label}{separator}{_public_value(label, rest)}" if found else hide(value)
    if isinstance(value, int | float) and not isinstance(value, bool) and _HOLDS_SECRET.search(name):
        remember(str(value))
        return HIDDEN
    return value


def hide(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return well_formed(_QUERY.sub("", _URL.sub(lambda url: re.sub(r"(?<=://)[^/]*@", "", url[0]), text)))


def brief(message: object) -> str:
    """Someone else's message as one short line, with no key in it."""
    return re.sub(r"\s+", " ", hide(str(message))).strip()[:_MAX_MESSAGE].rstrip(".")
