"""Taking the time that a bot's own code cost out of the stages that it lay in."""

from collections.abc import Iterator, Sequence

from turnscope.instrumentation.marks.kinds import AppKind, AppWork
from turnscope.instrumentation.records.attempts import PROMPTLY_MS
from turnscope.instrumentation.records.turn_record import AppWait, Wait

_BETWEEN_SERVICES = ("turn", "chunk", "playout", "other")
_SERVICES = ("stt", "llm", "tts", "model")
# The stages that each kind can hold up, and how soon after it one that was held up ends. They are taken in
# this order, so that a line which blocks within a hook is named. A tool's own time stays the tool's.
_HOLDS_UP: dict[AppKind, tuple[Sequence[str], float]] = {
    "backlog": (("vad",), 50),
    "hook": (_BETWEEN_SERVICES, 50),
    "processor": (_BETWEEN_SERVICES, 50),
    "hand_over": (("other",), 50),
    "blocked_loop": (("vad", "app", *_SERVICES, *_BETWEEN_SERVICES), 100),
}

_Stretch = tuple[Wait, AppWork | None]


def with_app_stage(waits: Sequence[Wait], work: Sequence[AppWork]) -> tuple[list[Wait], list[AppWait]]:
    """Work that ran beside a longer wait cost the caller nothing, so it gets no share."""
    stretches: list[_Stretch] = [(wait, None) for wait in waits]
    for kind in _HOLDS_UP:
        for one in sorted((one for one in work if one.cause == kind), key=lambda one: -one.until_ms):
            stretches = [part for stretch in stretches for part in _split(stretch, one)]
    named = [
        AppWait(kind=one.cause, name=one.name, start_ms=wait.start_ms, end_ms=wait.end_ms)
        for wait, one in stretches
        if one
    ]
    return [wait for wait, _ in stretches], named


def _split(stretch: _Stretch, work: AppWork) -> Iterator[_Stretch]:
    (wait, cause), (stages, slack_ms) = stretch, _HOLDS_UP[work.cause]
    start_ms, end_ms = max(work.at_ms, wait.start_ms), round(min(work.until_ms, wait.end_ms), 2)
    # A block at a request's start comes before it has been sent.
    at_start = wait.stage in _SERVICES and start_ms - wait.start_ms <= PROMPTLY_MS
    held_up = wait.stage in ("other", "app") or wait.end_ms - end_ms <= slack_ms or at_start
    if wait.stage not in stages or end_ms - start_ms < 1 or not held_up:
        yield stretch
        return
    if start_ms > wait.start_ms or wait.stage != "app":
        yield wait.model_copy(update={"end_ms": start_ms}), cause
    yield Wait(stage="app", start_ms=start_ms, end_ms=end_ms), work
    if end_ms < wait.end_ms:
        yield wait.model_copy(update={"start_ms": end_ms}), cause
