"""Tables: grouping items into one, and flattening, nesting and merging nested ones."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

K = TypeVar("K")
T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def dotted(table: dict[str, Any]) -> dict[str, Any]:
    """Nested tables as one, with dots in its keys."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        inner = dotted(value) if isinstance(value, dict) else {"": value}
        flat |= {f"{name}.{rest}" if rest else name: one for rest, one in inner.items()}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Keys with dots in them, as tables."""
    tables: dict[str, Any] = {}
    for name, value in flat.items():
        for key in reversed(name.split(".")):
            value = {key: value}
        tables = merged(tables, value)
    return tables


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_tables else value
    return result
