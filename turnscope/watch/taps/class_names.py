"""Knowing a framework's objects by the names of their classes, since versions move them."""

import functools
from typing import Any, cast


def names_of(thing: object) -> frozenset[str]:
    """The names of its class and of that class's bases."""
    return _class_names(cast(Any, type(thing)))


@functools.cache
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in kind.__mro__)
