"""Warnings from code that has no console: each is given once, as a Python warning or to the command line."""

import warnings
from collections.abc import Callable

from turnscope.core.secrets import hide_keys


class Notice(UserWarning):
    """Something that the user should know, and that stops nothing."""


_given: set[str] = set()
_listeners: list[Callable[[str], None]] = []


def send_to(listener: Callable[[str], None]) -> None:
    """Makes `listener` take the notices, in place of Python's warnings."""
    _listeners[:] = [listener]


def notify(message: str) -> None:
    if not _listeners:
        warnings.warn(hide_keys(message), Notice, stacklevel=2)
    elif message not in _given:
        _given.add(message)
        _listeners[0](message)
