"""Pipecat's text transforms as plain functions."""

from collections.abc import Callable
from typing import Any


def plain(transform: Callable[..., Any]) -> Callable[[str], str]:
    """They are coroutines that never wait, so one step runs them, with or without an event loop."""

    def run(text: str) -> str:
        try:
            transform(text, "*").send(None)
        except StopIteration as finished:
            return str(finished.value)
        raise RuntimeError(f"Pipecat's {transform} now waits for something.")

    return run
