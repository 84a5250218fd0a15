"""The Realtime protocol's server events, as far as we read them, and the sessions that we ask for."""

from collections.abc import Sequence
from typing import Any

from pydantic import Base64Bytes, BaseModel, Field, field_validator, model_validator

from turnscope.core.dialogue import ToolCall, ToolSpec
from turnscope.net.openai.completions import Count
from turnscope.net.openai.models import language_hint

WIRE_RATE = 24_000
AUDIO = "response.output_audio.delta"
AUDIO_TRANSCRIPT = "response.output_audio_transcript.delta"
_FORMAT = {"type": "audio/pcm", "rate": WIRE_RATE}
# Compatible servers still send the beta protocol's names.
_GA_NAMES = {
    "response.audio.delta": AUDIO,
    "response.audio_transcript.delta": AUDIO_TRANSCRIPT,
    "transcription_session.updated": "session.updated",
}


class _AudioTokens(BaseModel):
    audio_tokens: Count = None


class _InputTokens(_AudioTokens):
    cached_tokens: Count = None
    cached_tokens_details: _AudioTokens | None = None


class _RealtimeUsage(BaseModel):
    input_tokens: Count = None
    output_tokens: Count = None
    input_token_details: _InputTokens | None = None
    output_token_details: _AudioTokens | None = None


class _RealtimeItem(BaseModel):
    id: str | None = None
    type: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None


class RealtimeResponse(BaseModel):
    id: str | None = None
    status: str | None = None
    status_details: dict[str, Any] | str | None = None
    usage: _RealtimeUsage | None = None
    output: list[_RealtimeItem] | None = None

    @property
    def tool_calls(self) -> dict[str, ToolCall]:
        """By the ID of each one's item in the conversation."""
        return {
            one.id or str(one.call_id): ToolCall(one.call_id or "", one.name or "", one.arguments or "")
            for one in self.output or ()
            if one.type == "function_call"
        }

    @property
    def failure(self) -> Any:
        """Why a finished response is not whole, unless it was cancelled."""
        if self.status == "incomplete":
            details = self.status_details
            reason = details.get("reason") if isinstance(details, dict) else details
            return f"the response is incomplete: {reason if isinstance(reason, str) else 'no reason given'}"
        return (self.status_details or "the response failed") if self.status == "failed" else None

    @property
    def tokens(self) -> dict[str, int]:
        """Its token counts, with audio and text apart, since they are priced apart."""
        counts = {}
        for side in ("input", "output") if self.usage else ():
            details = getattr(self.usage, f"{side}_token_details")
            audio = int((details and details.audio_tokens) or 0)
            counts[f"audio_{side}_tokens"] = audio
            counts[f"{side}_tokens"] = int(getattr(self.usage, f"{side}_tokens") or audio) - audio
        if self.usage and (read := self.usage.input_token_details) and read.cached_tokens:
            audio = int((read.cached_tokens_details and read.cached_tokens_details.audio_tokens) or 0)
            counts |= {"audio_cached_tokens": audio, "cached_tokens": int(read.cached_tokens) - audio}
        return counts


class RealtimeEvent(BaseModel):
    type: str
    item_id: str | None = None
    response_id: str | None = None
    response: RealtimeResponse = RealtimeResponse()
    # The `delta` of an audio event, and that of any other.
    audio: Base64Bytes = Field(b"", validation_alias="audio_delta")
    delta: str = ""
    transcript: str | None = None
    error: dict[str, Any] | str | None = None

    @model_validator(mode="before")
    @classmethod
    def _split_audio(cls, event: dict[str, Any]) -> dict[str, Any]:
        if event.get("type") in (AUDIO, "response.audio.delta"):
            return event | {"audio_delta": event.get("delta"), "delta": ""}
        return event

    @field_validator("type")
    @classmethod
    def _ga_name(cls, name: str) -> str:
        return _GA_NAMES.get(name, name)

    @property
    def of_response(self) -> str | None:
        return self.response_id or self.response.id

    def error_field(self, name: str) -> Any:
        return self.error.get(name) if isinstance(self.error, dict) else None


def conversation(
    instructions: str, voice: str | None, transcription_model: str, tools: Sequence[ToolSpec] = ()
) -> dict[str, Any]:
    """The server's own turn detection is left on, as deployed agents have it."""
    heard = {"transcription": {"model": transcription_model}} if transcription_model else {}
    return {
        "type": "realtime",
        "instructions": instructions,
        "output_modalities": ["audio"],
        **({"tools": [{"type": "function", **tool.to_json()} for tool in tools]} if tools else {}),
        "audio": {
            "input": {"format": _FORMAT, **heard},
            "output": {"format": _FORMAT, **({"voice": voice} if voice else {})},
        },
    }


def transcription(model: str, language: str, server_vad: bool, parameters: dict[str, Any]) -> dict[str, Any]:
    own: Any = parameters
    for name in ("audio", "input", "transcription"):
        own = own.get(name) if isinstance(own.get(name), dict) else {}
    heard = {
        "format": _FORMAT,
        "transcription": {"model": model} | language_hint(model, language, own),
        "turn_detection": {"type": "server_vad"} if server_vad else None,
    }
    return {"type": "transcription", "audio": {"input": heard}}
