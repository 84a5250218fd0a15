"""Keeping keys out of messages and files. Servers quote the key that they refuse, and libraries the URL."""

import io
import json
import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO, cast
from urllib.parse import parse_qsl, unquote, urlsplit

from turnscope.core.key_variables import HIDDEN as HIDDEN
from turnscope.core.key_variables import LABELLED, LOGIN, quoted_forms, secrets_of, without
from turnscope.core.unicode import well_formed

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
# What a caller may well say, or a record hold, though it is also somebody's password.
_ORDINARY = re.compile(r"[^\W\d_]{1,11}|[\d.]{1,15}|.{1,5}")
_QUERY = re.compile(r"(?<=[\w/])\?[\w.-]+=[^\s'\"<>]*")
_PLAIN_NAMES = ("model", "api-version", "intent", "encoding")
_MIN_LENGTH, _LONG = 4, 8
_MAX_MESSAGE, _MAX_DOTENV_BYTES = 400, 10_000_000

# One set for the process, since a key is a secret whichever part of it comes to print one.
_known: set[str] = set()
# Those that a variable has ever held.
_of_variables: set[str] = set()


def remember(secret: str | None) -> None:
    if secret and len(secret) >= _MIN_LENGTH:
        _known.update(quoted_forms(secret))


def remember_header(value: str) -> None:
    """Any header may be a login. A server may quote it without its "Bearer", or quote one cookie of it."""
    remember(value.strip())
    for part in re.split(r"[\s;,=]+", value):
        remember(part if len(part) >= _LONG and not _ORDINARY.fullmatch(part) else None)
    remember(value.partition("Bearer ")[2].strip())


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
    """For errors, logs and what tools take and give: `text` without anything that may be a secret."""
    text = without(_known | _variables_secrets(), LOGIN.sub("", text))
    return well_formed(LABELLED.sub(rf"\g<label>{HIDDEN}", _QUERY.sub("", text)))


def hide_keys(value: Any) -> Any:
    """For speech, settings and output, whose ordinary words must stay. Tables and lists are searched."""
    if isinstance(value, dict):
        return {name: hide_keys(one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(hide_keys, value))
    if not isinstance(value, str):
        return value
    keys = (one for one in _variables_secrets() if one in value and not _ORDINARY.fullmatch(one))
    return without(keys, LOGIN.sub(lambda login: "" if login["password"] else login[0], value))


def _variables_secrets() -> set[str]:
    """Read anew each time, since a tool may load variables whenever it likes."""
    try:
        dotenv = Path(".env").absolute()
        stored = _dotenv_variables(dotenv, dotenv.stat().st_mtime_ns) if dotenv.is_file() else []
    except OSError:
        stored = []
    _of_variables.update(secrets_of([*os.environ.copy().items(), *stored]))
    return _of_variables.copy()


@lru_cache(maxsize=1)
def _dotenv_variables(path: Path, _changed_ns: int) -> list[tuple[str, str]]:
    """Its faults are for whoever needs a key from it to report."""
    from dotenv.parser import parse_stream

    with path.open("rb") as file:
        raw = file.read(_MAX_DOTENV_BYTES)
    lines = parse_stream(io.StringIO(raw.decode(json.detect_encoding(raw), "replace")))
    return [(line.key, line.value) for line in lines if line.key and line.value]


def brief(message: object) -> str:
    """Someone else's message as one short line, with no key in it."""
    return re.sub(r"\s+", " ", hide(str(message))).strip()[:_MAX_MESSAGE].rstrip(".")


class WithoutKeys:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(hide_keys(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def print_no_keys() -> None:
    """For a process of our own, whoever prints in it: a tool, a library's log or a traceback."""
    sys.stdout, sys.stderr = (cast(TextIO, WithoutKeys(one)) for one in (sys.stdout, sys.stderr))
