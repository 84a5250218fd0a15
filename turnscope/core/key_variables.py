"""Which parts of the environment's variables are passwords or keys.

A watched bot's Python, which may be 3.10, loads this file alone. So it imports only the standard library.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, unquote

HIDDEN = "[hidden]"
# The login of a URL of any scheme. A password may hold a bare / or @, but a port is no password.
LOGIN = re.compile(
    r"(?:(?<=://)|(?<=\bsip:)|(?<=\bsips:))[^\s/:@'\"<>]{0,256}:(?!\d+[/;?])(?P<password>[^\s'\"<>]{1,256})@"
    r"|(?<=://)(?P<token>[^\s/:'\"<>]{1,256})@"
)
# As in a connection string or in JSON. Prose such as "bad password: too short" is neither.
LABELLED = re.compile(
    r"(?P<label>(?:passw(?:or)?d|(?<=;)pwd|secret|(?:api|access|account|private|secret)[_-]?key"
    r"|(?:api|access|auth|refresh|session)[_-]?token|authorization)(?:=['\"]?|['\"]: ?['\"]))"
    r"(?P<value>(?:(?:Bearer|Basic)(?: |%20))?[^\s;,&'\"\\]+)",
    re.IGNORECASE,
)
_PASSWORD_NAME = re.compile(r"PASS(WORD|WD|PHRASE|CODE)S?(_|$)|_(PASS|PWD?|PIN)(_\d+)?$")
_KEY_NAME = re.compile(r"((API_?KEY|ACCESS_?KEY|SECRET|CREDENTIAL|COOKIE)S?|TOKEN)(_|\d|$)")
# SORT_KEY and AUTH_BACKEND hold words.
_MAYBE_KEY_NAME = re.compile(r"(KEYS?|(?<![A-Z])AUTH|AUTHORIZATION|BEARER|JWT|SIGNATURE)(_|\d|$)")
_ABOUT_A_KEY = re.compile(r"_(FILE|PATH|DIR|SOCK|UR[LI]|HOST|DOMAIN|ENV|NAME|USER(NAME)?|MODE|TYPE|HEADER)$")
_SWITCH = re.compile(r"true|false|none|null|(en|dis)abled|required|optional", re.IGNORECASE)
_NO_WORD = re.compile(r"\d|[A-Za-z]{16}")
# Under any name: a vendor's prefix, or a long run that mixes both cases with digits, as no commit hash does.
_RANDOM = re.compile(
    r"\b(?:sk[-_]|gsk_|gh[ps]_|xox[bp]-)[\w-]{16,}"
    r"|[\w+.-]{0,64}(?=[a-z\d]{0,64}[A-Z])(?=[A-Z\d]{0,64}[a-z])(?=[A-Za-z]{0,64}\d)[A-Za-z\d]{20}[\w+.-]*"
)
# A voice's ID looks like a key.
_NAMES_A_THING = re.compile(r"(_S?ID|VOICE|MODEL)$")
_LONG = 8


def secrets_of(variables: Iterable[tuple[str, str]]) -> set[str]:
    return {form for name, value in variables for form in _forms_in(name, value)}


def quoted_forms(secret: str) -> set[str]:
    """A message may quote it as it came in a URL, in JSON or in Python."""
    return {secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1], repr(secret)[1:-1]}


def without(secrets: Iterable[str], text: str) -> str:
    for secret in sorted((one for one in secrets if one in text), key=len, reverse=True):
        # A short password may be a part of any word.
        pattern = re.escape(secret) if len(secret) >= _LONG else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        text = re.sub(pattern, HIDDEN, text)
    return text


@lru_cache(maxsize=4096)
def _forms_in(name: str, value: str) -> frozenset[str]:
    found = (one for one in _secrets_in(name.upper(), value.strip()) if not _SWITCH.fullmatch(one))
    return frozenset(form for one in found if len(one) >= 4 for form in quoted_forms(one))


def _secrets_in(name: str, value: str) -> Iterator[str]:
    for login in LOGIN.finditer(value):
        if secret := login["password"] or (login["token"] if _NO_WORD.search(login["token"]) else ""):
            yield from (secret, unquote(secret))
    yield from (unquote(found["value"]).rpartition(" ")[2] for found in LABELLED.finditer(value))
    # Path.exists raises for a name that is too long.
    if os.path.isabs(value) and os.path.exists(value.partition(os.pathsep)[0]):  # noqa: PTH110, PTH117
        return
    if not _NAMES_A_THING.search(name):
        yield from _RANDOM.findall(value)
    if _ABOUT_A_KEY.search(name):
        return
    if _PASSWORD_NAME.search(name):
        yield value
    elif _KEY_NAME.search(name) or (_MAYBE_KEY_NAME.search(name) and _NO_WORD.search(value)):
        # It may be quoted without its "Bearer", or be one of a list.
        yield from (part for part in (value, *re.split(r"[\s,]+", value)) if len(part) >= _LONG)
