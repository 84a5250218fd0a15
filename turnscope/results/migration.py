"""Format 1 as format 2, in memory. The stored files are left as they are.

Format 1 had no types for a failure or for whose agent it was, so this is the one place that reads them out of
messages. Its stages ended at a filler.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from turnscope.core.failure import FailureKind
from turnscope.instrumentation.marks.kinds import KINDS, Fallible, Mark, Release
from turnscope.instrumentation.marks.stored import message_key
from turnscope.instrumentation.records.attempts import group_attempts, stage_totals
from turnscope.instrumentation.records.turn_record import PARTIES, TurnRecord, TurnTimer, Wait
from turnscope.instrumentation.stats.summary import Summary, standings
from turnscope.results.manifest import Manifest

Json = dict[str, Any]


def upgraded_manifest(stored: Json) -> Json:
    settings, command = stored.get("settings", {}), stored["command"]
    if command == "analyze":
        subject = "recording"
    elif command == "watch":
        subject = "called_bot" if "call" in settings else "watched_bot"
    else:
        subject = "own_agent" if "turn" in settings else "deployed_agent"
    return upgraded_ending(stored) | {"format": 2, "subject": subject}


def upgraded_ending(stored: Json, service: str | None = None) -> Json:
    """For whatever has an `error`, and now its `blame` too."""
    return stored | ({"blame": _party(stored["error"], service)} if stored.get("error") else {})


def upgraded_mark(stored: Json) -> Json:
    kind = KINDS[stored["kind"]]
    if kind is Release and stored.get("setting"):
        timer = _timer(stored["setting"])
        return stored | {"setting": timer.name, "setting_ms": timer.ms}
    if (dead_air_ms := stored.get("dead_air_ms")) is not None:
        # Its place is unknown, and before the call no sound of the caller's can shorten it.
        stored = stored | {"silences": [(-dead_air_ms, 0)]}
    if issubclass(kind, Fallible) and (message := stored.get(message_key(kind.kind))):
        service = stored.get("service") or getattr(kind, "service", None)
        return stored | {"party": _party(message, service), "error_kind": _kind(message)}
    return stored


def upgraded_turn(stored: Json, marks_of: Callable[[int | None], Iterable[Mark]]) -> Json:
    """`marks_of` gives a call's marks, which only a turn with a filler needs."""
    operations = [upgraded_ending(one, one["service"]) for one in stored.get("operations", ())]
    for failed in (one for one in operations if one.get("error")):
        failed["error_kind"] = _kind(failed["error"])
    turn: Json = stored | {"operations": operations}
    if error := turn.get("error"):
        turn["error_kind"] = _kind(error)
        named = (one["blame"] for one in operations if one.get("error") == error)
        turn["blame"] = turn.get("blame") or next(named, _party(error, None))
    if setting := turn.get("decision_setting"):
        turn["turn_timer"] = _timer(setting)
    if not turn.get("filler"):
        return turn
    if turn["answer_ms"] is None:
        excused = turn["outcome"] == "interrupted" and not turn.get("left_out")
        return turn | {"stages": {}, "waits": []} | ({"left_out": "talked_over"} if excused else {})
    waits = _whole_wait(TurnRecord.model_validate(turn), marks_of(turn.get("call")))
    return turn | {"stages": stage_totals(waits), "waits": waits}


def upgraded_summary(manifest: Manifest, old: Summary, records: Sequence[TurnRecord]) -> Summary:
    """Its figures and advice stand, unless they were worked out from stages that ended at a filler."""
    if old.filler_turns:
        return manifest.summarized(records)
    return old.model_copy(update={"standings": standings(records)})


def _whole_wait(record: TurnRecord, marks: Iterable[Mark]) -> list[Wait]:
    start_ms, first = record.speech_end_ms, next(iter(record.waits), None)
    uplink_ms = first.end_ms - first.start_ms if first and first.stage == "playout" else 0
    number = next((one.attempt for one in record.operations if one.used), None)
    for attempt in group_attempts(mark for mark in marks if mark.attempt == number):
        if waits := attempt.waits(start_ms, uplink_ms):
            return waits
    return [Wait(stage="other", start_ms=start_ms, end_ms=round(start_ms + (record.answer_ms or 0), 2))]


def _timer(setting: str) -> TurnTimer:
    name, _, value = setting.partition("=")
    return TurnTimer(name=name, ms=float(value) * (1 if name.endswith("_ms") else 1000) if value else None)


def _party(message: str, service: str | None) -> str:
    if "Turnscope itself failed" in message:
        return "turnscope"
    return service if service in PARTIES else "agent"


def _kind(message: str) -> FailureKind:
    return "timeout" if " timed out" in message else "unknown"
