"""Reading text files however an editor saved them."""

import re
import tomllib
from pathlib import Path
from typing import Any

import chardet

from turnscope.core import notices
from turnscope.core.errors import InputError

MAX_TEXT_BYTES = 10_000_000
MAX_DEPTH, _MAX_DIGITS = 64, 100
_TOO_DEEP = f"nests its tables or lists over {MAX_DEPTH} deep. Flatten them."
_TOO_LONG = f"holds a number of over {_MAX_DIGITS} digits. Shorten it, or put it in quotes."

# charset_normalizer, given the same list, misreads short UTF-8 files such as `reply = "5€ hello"`.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Any bytes pass for Windows-1252, but only another script has this many accented letters running.
_ANOTHER_SCRIPT = re.compile(rb"[\xa1-\xff]{3}")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the 10 MB limit for a text file. Split it.")
    refusal = InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    # DOS editors end a file with Ctrl-Z.
    found = chardet.detect(raw.rstrip(b"\x1a"), max_bytes=MAX_TEXT_BYTES, include_encodings=_ENCODINGS)[
        "encoding"
    ]
    if found is None or (found == "Windows-1252" and _ANOTHER_SCRIPT.search(raw)):
        raise refusal
    try:
        text = raw.decode(found)
    except UnicodeDecodeError as error:
        raise refusal from error
    if found == "Windows-1252" and not text.isascii():
        # Nothing tells it for sure from Windows-1250, or from one short word in another script.
        notices.notify(
            f"{path} was read as Windows-1252. If it is not in a Western language, save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, "
            "use plain spaces and a decimal point, and write paths with forward slashes."
        ) from error
    except RecursionError:
        raise InputError(f"{path} {_TOO_DEEP}") from None
    except ValueError:
        raise InputError(f"{path} {_TOO_LONG}") from None
    check_size(table, str(path))
    return table


def check_size(value: Any, source: str, depth: int = 0) -> None:
    """Refuses what a parser lets through but later code could not copy or print."""
    if depth > MAX_DEPTH:
        raise InputError(f"{source} {_TOO_DEEP}")
    if isinstance(value, int) and abs(value) >= 10**_MAX_DIGITS:
        raise InputError(f"{source} {_TOO_LONG}")
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            check_size(inner, source, depth + 1)


def user_path(text: str | Path) -> Path:
    """A path with its `~` expanded. One that names no user stays as it is, and so is simply not found."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        return Path(text)
