"""What each stretch of a wait is owed to: a setting, a model, a tool or a part of the bot's own code."""

from collections.abc import Mapping
from typing import Any

from turnscope.instrumentation.records.attempts import PROMPTLY_MS
from turnscope.instrumentation.records.turn_record import Operation, TurnRecord, Wait
from turnscope.instrumentation.telemetry import names

Services = Mapping[str, tuple[str, str | None]]
Settings = Mapping[str, Mapping[str, Any]]

_SERVICE_OF = {
    "stt": "stt",
    "llm": "llm",
    "chunk": "llm",
    "tool": "tool",
    "tts": "tts",
    "model": "model",
}
# How long a watched bot's VAD waits, in Pipecat and in LiveKit.
_BOTS_VAD = ("bot.VADParams.stop_secs", "bot.min_silence_duration")
_NOT_STREAMING = ("local", "sim", "openai")
_ADDED_DELAYS = ("output.delay_ms", "line.delay_ms", "line.buffer_ms")


def cause_of(wait: Wait, record: TurnRecord, services: Services, settings: Settings) -> str | None:
    """None where it was not seen. It holds no words of the call."""
    if wait.stage == "app":
        held = (one for one in record.app_waits if (one.start_ms, one.end_ms) == (wait.start_ms, wait.end_ms))
        return next((f"{one.kind} {one.name}".strip() for one in held), None)
    if wait.stage == names.TURN_STAGE:
        # A guess goes on to the LLM before the turn is decided, so the timer did not hold that stretch.
        guessed = record.speculation is not None and record.speculation.hit
        if guessed and wait.end_ms < (record.decided_ms or 0) - PROMPTLY_MS:
            return None
        return record.decision_setting or record.decision
    if wait.stage == "vad":
        return _vad_cause(record, services, settings)
    if wait.stage == "playout":
        return _given(settings, *_ADDED_DELAYS)
    if wait.stage == "silence":
        return _workers(record, "model" if "model" in record.stages else "tts", services, None)
    return _workers(record, _SERVICE_OF[wait.stage], services, wait) if wait.stage in _SERVICE_OF else None


def _vad_cause(record: TurnRecord, services: Services, settings: Settings) -> str | None:
    if "vad" not in settings:
        return _given(settings, *_BOTS_VAD)
    if "model" in services:
        return record.decision
    # A guess ends the stage at the first sign of silence, but an STT that streams is given no such hint.
    turn, stop_ms = settings.get("turn", {}), settings["vad"].get("stop_ms", 0)
    takes_hints = services.get("stt", ("",))[0] in _NOT_STREAMING or record.stages["vad"] < stop_ms
    hinted = takes_hints and turn.get("speculate") and turn.get("hint_ms", stop_ms) < stop_ms
    return _given(settings, "turn.hint_ms" if hinted else "vad.stop_ms")


def _given(settings: Settings, *keys: str) -> str | None:
    """Those that are set, as `--set` or the bot's own code would have them."""
    found = []
    for key in keys:
        section, _, name = key.partition(".")
        if (value := settings.get(section, {}).get(name)) and isinstance(value, int | float):
            found.append(f"{key.removeprefix('bot.')}={value:g}")
    return ", ".join(found) or None


def _workers(record: TurnRecord, service: str, services: Services, during: Wait | None) -> str | None:
    """Whoever worked on it, in order, so that a service which gave way to its fallback is named too."""
    own = [one for one in record.operations if one.service == service]
    used = [one for one in own if one.used]
    busy = [
        one
        for one in own
        if (one.used or one.status == "failed")
        and during
        and one.start_ms < during.end_ms
        and one.end_ms > during.start_ms
    ]
    chosen = sorted(busy, key=lambda one: one.start_ms) or [one for one in used if one.status != "failed"][:1]
    return ", ".join(dict.fromkeys(filter(None, (_worker(one, services) for one in chosen)))) or None


def _worker(operation: Operation, services: Services) -> str | None:
    if operation.service == "tool":
        return operation.text
    role = operation.service + (".fallback" if operation.fallback else "")
    provider, model = (
        (operation.provider, operation.model) if operation.provider else services.get(role, ("", ""))
    )
    return model or provider or None
