"""Marks as marks.jsonl stores them. A failure is stored flat: its message, `party` and `error_kind`."""

from collections.abc import Mapping
from typing import Any

from turnscope.core.failure import Failure
from turnscope.instrumentation.marks.kinds import KINDS, Fallible, Mark


def message_key(kind: str) -> str:
    return "cause" if kind == "fallback" else "error"


def mark_to_json(mark: Mark) -> dict[str, Any]:
    """The fields that its author gave."""
    unknown = {name for name in ("attempt", "request_id") if getattr(mark, name) is None}
    stored = {"at_ms": mark.at_ms, "kind": mark.kind, **mark.model_dump(exclude_unset=True, exclude=unknown)}
    if one := stored.pop("failure", None):
        stored |= {message_key(mark.kind): one["message"], "party": one["party"], "error_kind": one["kind"]}
    return stored


def mark_from_json(stored: Mapping[str, Any]) -> Mark:
    kind = KINDS[stored["kind"]]
    if issubclass(kind, Fallible) and (message := stored.get(message_key(kind.kind))):
        stored = {**stored, "failure": Failure(stored["party"], stored["error_kind"], message)}
    return kind.model_validate(stored)
