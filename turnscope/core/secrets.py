"""Keeping keys out of messages and files. Servers quote the key that they refuse, and libraries the URL."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|credential|sig", re.IGNORECASE)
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
        _known.add(secret)


def remember_url(url: str) -> None:
    parts = urlsplit(url)
    query = [
        value
        for name, value in parse_qsl(parts.query)
        if is_secret_name(name) or (len(value) >= _LONG and name not in _PLAIN_NAMES)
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


def public_table(table: dict[str, Any]) -> dict[str, Any]:
    """Parameters as they may be stored."""

    def shown(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return public_table(value)
        if isinstance(value, str) and is_secret_name(name):
            remember(value)
            return HIDDEN
        return hide(value) if isinstance(value, str) else value

    return {name: shown(name, value) for name, value in table.items()}


def hide(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _QUERY.sub("", _URL.sub(lambda url: re.sub(r"(?<=://)[^/]*@", "", url[0]), text))


def brief(message: object) -> str:
    """Someone else's message as one short line, with no key in it."""
    return re.sub(r"\s+", " ", hide(str(message))).strip()[:_MAX_MESSAGE].rstrip(".")
