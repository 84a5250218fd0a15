"""Marks: what happened, when, and for which request. Everything that is reported derives from them."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self


class Kind(StrEnum):
    """docs/formats.md lists each kind's data."""

    # From the caller's audio or its labels. The pipeline never sees these.
    CALLER = "caller"
    TURN_END = "turn_end"
    # From the pipeline, while it listens.
    SPEECH = "speech"
    PARTIAL = "partial"
    # One attempt at a reply: it opens with SILENCE and closes with DONE.
    SILENCE = "silence"
    STT_END = "stt_end"
    LLM_START = "llm_start"
    LLM_TOKEN = "llm_token"
    LLM_TEXT = "llm_text"
    LLM_END = "llm_end"
    TTS_START = "tts_start"
    TTS_AUDIO = "tts_audio"
    TTS_END = "tts_end"
    TOOL_START = "tool_start"
    TOOL_END = "tool_end"
    MODEL_START = "model_start"
    MODEL_AUDIO = "model_audio"
    MODEL_END = "model_end"
    FALLBACK = "fallback"
    RELEASE = "release"
    PAUSE = "pause"
    RESUME = "resume"
    CANCEL = "cancel"
    DONE = "done"
    # From the playout, placed where the audio sounds.
    SOUND_START = "sound_start"
    AUDIBLE = "audible"
    FILLER = "filler"
    ANSWER = "answer"
    SOUND_END = "sound_end"
    # About the call.
    HEALTH = "health"
    CALL_END = "call_end"


@dataclass(frozen=True, slots=True)
class Mark:
    at_ms: float
    kind: Kind
    attempt: int | None = None
    request_id: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Rounded here, so that records rebuilt from marks.jsonl equal those made during the call.
        object.__setattr__(self, "at_ms", round(self.at_ms, 2))

    def to_json(self) -> dict[str, Any]:
        ids = {"attempt": self.attempt, "request_id": self.request_id}
        known = {name: value for name, value in ids.items() if value is not None}
        return {"at_ms": self.at_ms, "kind": self.kind, **known, **self.data}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        data = dict(stored)
        at_ms, kind = data.pop("at_ms"), Kind(data.pop("kind"))
        return cls(at_ms, kind, data.pop("attempt", None), data.pop("request_id", None), data)


MarkSink = Callable[[Mark], None]


def first(marks: Iterable[Mark], kind: Kind) -> Mark | None:
    return next((mark for mark in marks if mark.kind is kind), None)


def new_request_id() -> str:
    """Random even in a seeded run: it is the trace ID, and two runs must not share traces."""
    return secrets.token_hex(16)
