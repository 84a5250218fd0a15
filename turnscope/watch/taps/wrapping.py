"""Wrapping a framework's methods, so that a tap hears of each call and the caller gets the same result."""

import functools
from collections.abc import Callable
from typing import Any

from .link import now_ms, report_alone

Callback = Callable[..., object]


def noting(original: Callback, note: Callback, find_tap: Callable[..., Any]) -> Callback:
    """`original`, made to call `note` with the tap, the call's time, its result and its arguments."""

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        at_ms, result = now_ms(), original(*arguments, **options)
        tap = None
        try:
            if (tap := find_tap(*arguments, **options)) and not tap.link.ended.is_set():
                note(tap, at_ms, result, *arguments)
        except Exception as error:
            if tap:
                tap.link.fail(f"{type(error).__name__}: {error}")
            else:
                report_alone(
                    f"Turnscope's tap for LiveKit failed ({type(error).__name__}: {error})", crash=False
                )
        return result

    return wrapped


def wrap(owner: Any, name: str, note: Callback, find_tap: Callable[..., Any]) -> None:
    setattr(owner, name, noting(getattr(owner, name), note, find_tap))


def after(tap: Any, owner: Any, name: str, note: Callback) -> None:
    """Calls `note` with the time and the arguments, after each call of one object's method."""
    wrap(owner, name, lambda _tap, at_ms, _result, *rest: note(at_ms, *rest), lambda *_, **__: tap)
