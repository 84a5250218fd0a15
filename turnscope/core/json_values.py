"""JSON and TOML from other people, within limits that the rest of the code can rely on."""

import json
import math
from collections.abc import Callable
from typing import Any, TypeVar

MAX_DEPTH = 64
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"

T = TypeVar("T")


def parse_json(text: str | bytes) -> Any:
    return parse_checked(json.loads, text)


def parse_checked(parse: Callable[[Any], T], text: str | bytes) -> T:
    """Raises the parser's own error, or a ValueError that is fit to show for what `check_json` refuses."""
    try:
        value = parse(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        # The parsers' own errors are subclasses. Python's tells the reader to change the interpreter's limit.
        if type(error) is ValueError:
            raise ValueError("it holds too large a number") from None
        raise
    check_json(value)
    return value


def check_json(value: Any, path: tuple[str, ...] = ()) -> None:
    """Raises ValueError, naming the place, unless `value` can be sent and stored as JSON."""
    if len(path) > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, dict):
        for name, inner in value.items():
            check_json(name, path)
            check_json(inner, (*path, name))
    elif isinstance(value, list):
        for number, inner in enumerate(value, 1):
            check_json(inner, (*path, str(number)))
    elif fault := _fault_of(value):
        raise ValueError(f"{'.'.join(path)[:80] or 'it'} {fault}")


def whole_characters(text: str) -> str:
    """`text` with a question mark for each half of a surrogate pair, which JSON allows and UTF-8 does not."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _fault_of(value: Any) -> str | None:
    if isinstance(value, str):
        return None if whole_characters(value) == value else "holds text that is not UTF-8"
    if isinstance(value, int):
        return None if value.bit_length() <= 64 else "is too large a number"
    if isinstance(value, float):
        return None if math.isfinite(value) else "is not a finite number"
    return None if value is None else f"is a {type(value).__name__}, which JSON lacks; put it in quotes"
