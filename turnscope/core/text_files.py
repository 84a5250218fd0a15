"""Reading the text files that users write."""

import io
import json
import tomllib
from pathlib import Path
from typing import Any

from turnscope.core.errors import InputError

MAX_TEXT_BYTES = 10_000_000
MAX_DEPTH, _MAX_DIGITS = 64, 100
_TOO_DEEP = f"nests its tables or lists over {MAX_DEPTH} deep. Flatten them."
_TOO_LONG = f"holds a number of over {_MAX_DIGITS} digits. Shorten it, or put it in quotes."
_SAVE_AS_UTF_8 = "Save it as UTF-8: older encodings, such as Windows-1252 and 1250, cannot be told apart."


def read_text(path: Path) -> str:
    """From UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and with any line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the 10 MB limit for a text file. Split it.")
    try:
        # The standard library's one reader of byte-order marks. Nothing in it is particular to JSON.
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise InputError(
            f"{path}, line {line}: this is not {error.encoding.upper()}. {_SAVE_AS_UTF_8}"
        ) from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not plain text. Save it as UTF-8.")
    return io.StringIO(text, newline=None).read()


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
