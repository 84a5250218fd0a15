"""The RTVI messages that a Pipecat bot sends to its client, as a tap's events. Each is timed on arrival."""

from collections.abc import Mapping
from typing import Any

from turnscope.watch.taps import events

_MAX_CHARACTERS = 2000
_MAX_STT_S = 600


def tap_event(at_ms: float, kind: str, data: Mapping[str, Any]) -> events.TapEvent | None:
    text = data.get("text") or data.get("function_name")
    text, call = text[:_MAX_CHARACTERS] if isinstance(text, str) else "", str(data.get("tool_call_id"))
    if kind == "metrics" and (stt_ms := _stt_processing_ms(data)):
        # A segmented STT starts its work when the VAD notices the silence.
        return events.VadStopped(at_ms - stt_ms)
    return {
        "user-started-speaking": events.Interrupted(at_ms),
        "bot-interrupted": events.Interrupted(at_ms),
        "vad-user-stopped-speaking": events.VadStopped(at_ms),
        "user-transcription": events.Transcribed(at_ms, text, final=bool(data.get("final"))),
        "bot-llm-started": events.WorkStarted(at_ms, "llm"),
        "bot-llm-text": events.WorkOutput(at_ms, "llm", text),
        "bot-llm-stopped": events.WorkEnded(at_ms, "llm"),
        "llm-function-call-in-progress": events.WorkStarted(at_ms, "tool", call, text or None),
        "llm-function-call-stopped": events.WorkEnded(at_ms, "tool", call),
        "bot-tts-started": events.WorkStarted(at_ms, "tts"),
        "bot-tts-text": events.WorkOutput(at_ms, "tts", text),
        "bot-tts-stopped": events.WorkEnded(at_ms, "tts"),
        "bot-started-speaking": events.Synthesized(at_ms, duration_ms=0),
    }.get(kind)


def _stt_processing_ms(metrics: Mapping[str, Any]) -> float | None:
    entries = metrics.get("processing")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and "STTService" in str(entry.get("processor")):
            seconds = entry.get("value")
            return seconds * 1000 if isinstance(seconds, float) and 0 < seconds < _MAX_STT_S else None
    return None
