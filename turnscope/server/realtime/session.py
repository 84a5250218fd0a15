"""A Realtime session: its settings, the caller's audio, and the client's events."""

from typing import Any, get_args

from aiohttp import web
from openai.types.realtime import (
    RealtimeClientEvent,
    RealtimeSessionCreateRequest,
    RealtimeTranscriptionSessionCreateRequest,
)
from pydantic import BaseModel

from turnscope.core.audio_format import RATE
from turnscope.core.errors import InputError
from turnscope.core.tables import merged
from turnscope.server.endpointing import DEFAULT_SILENCE_MS, Endpointer, Heard, Segment
from turnscope.server.protocol import CodedError, Json, new_id, openai_error, shaped
from turnscope.server.realtime.conversation import Conversation
from turnscope.server.realtime.response import Response, wire_of
from turnscope.server.services import Services
from turnscope.server.session import Session
from turnscope.server.wire_audio import from_base64

# The official client's own models say what each event may hold.
_EVENTS: dict[str, type[BaseModel]] = {
    get_args(model.model_fields["type"].annotation)[0]: model
    for model in get_args(get_args(RealtimeClientEvent)[0])
}
_SESSIONS: dict[str, type[BaseModel]] = {
    "realtime": RealtimeSessionCreateRequest,
    "transcription": RealtimeTranscriptionSessionCreateRequest,
}
for _model in _EVENTS.values():
    # They are built on first use, which would delay a first reply.
    _model.model_rebuild()
_PCM = {"type": "audio/pcm", "rate": 24_000}
_SERVER_VAD = {"type": "server_vad", "silence_duration_ms": DEFAULT_SILENCE_MS}
_MIN_COMMIT_MS = 100
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Realtime(Session):
    def __init__(self, services: Services, request: web.Request) -> None:
        super().__init__(services, request)
        self.conversation = Conversation()
        self.options: Json = {
            "type": "transcription" if request.query.get("intent") == "transcription" else "realtime",
            "id": new_id("sess"),
            "object": "realtime.session",
            "model": request.query.get("model") or services.model("llm"),
            "output_modalities": ["audio"],
            "audio": {"input": {"format": _PCM, "turn_detection": _SERVER_VAD}, "output": {"format": _PCM}},
        }
        self._wire = wire_of(self._input)
        self._endpointer = Endpointer(services.settings.vad, DEFAULT_SILENCE_MS)
        self._responses: list[Response] = []
        # The item that the audio in the buffer will become.
        self._item_id = new_id("item")

    @property
    def _input(self) -> Json:
        return dict(self.options["audio"]["input"])

    async def send(self, kind: str, /, **fields: Any) -> None:
        await super().send(kind, event_id=new_id("event"), **fields)

    async def on_open(self) -> None:
        await self.send("session.created", session=self.options)

    async def report(self, error: Exception, event_id: object = None) -> None:
        """As most of OpenAI's errors do, it leaves the session open."""
        await self.send("error", error=openai_error(error) | {"event_id": event_id})

    async def on_message(self, message: Json) -> None:
        try:
            if message.get("type") == "input_audio_buffer.append":
                await self._hear(from_base64(message.get("audio")))
            else:
                await self._take(_checked(message), message)
        except InputError as error:
            await self.report(error, message.get("event_id"))

    async def update(self, changes: Json) -> None:
        if unknown := changes.keys() - _SESSIONS[changes["type"]].model_fields.keys():
            raise CodedError("unknown_parameter", f"Unknown parameter: 'session.{min(unknown)}'.")
        self.options = merged(self.options, _changes(changes))
        detection = self._input["turn_detection"]
        self._wire = wire_of(self._input)
        self._endpointer.silence_ms = (
            detection.get("silence_duration_ms") or DEFAULT_SILENCE_MS if detection else None
        )
        await self.send("session.updated", session=self.options)

    def new_response(self, options: Json) -> Response:
        return Response(self, self.conversation, options)

    async def _take(self, kind: str, event: Json) -> None:
        item = {"item_id": event.get("item_id", "")}
        match kind:
            case "session.update":
                await self.update(event["session"])
            case "input_audio_buffer.commit":
                if len(self._endpointer.so_far().audio) < _MIN_COMMIT_MS * RATE / 1000:
                    raise CodedError(
                        "input_audio_buffer_commit_empty", "The buffer has under 100 ms of audio."
                    )
                await self._commit()
            case "input_audio_buffer.clear":
                self._endpointer.take()
                await self.send("input_audio_buffer.cleared")
            case "conversation.item.create":
                added = {name: value for name, value in event["item"].items() if value is not None}
                await self._announce(added, self.conversation.add(added, event.get("previous_item_id")))
            case "conversation.item.retrieve":
                await self.send("conversation.item.retrieved", item=self.conversation.find(**item))
            case "conversation.item.truncate":
                self.conversation.truncate(end_ms=(end_ms := int(event["audio_end_ms"])), **item)
                await self.send("conversation.item.truncated", content_index=0, audio_end_ms=end_ms, **item)
            case "conversation.item.delete":
                self.conversation.delete(**item)
                await self.send("conversation.item.deleted", **item)
            case "response.create":
                await self._respond(event.get("response") or {})
            case "response.cancel":
                if not await self._cancel("client_cancelled", event.get("response_id")):
                    raise CodedError("response_cancel_not_active", "No active response found.")
            case _:
                raise CodedError("invalid_value", f"{kind} is for WebRTC and SIP, which are not served.")

    async def _hear(self, data: bytes) -> None:
        for event in self._endpointer.feed(self._wire.decode(data)):
            detection, item = self._input["turn_detection"], {"item_id": self._item_id}
            if event is Heard.BEGAN and detection:
                start_ms = round(self._endpointer.so_far().start_s * 1000)
                await self.send("input_audio_buffer.speech_started", audio_start_ms=start_ms, **item)
                if detection.get("interrupt_response") is not False:
                    await self._cancel("turn_detected")
            elif event is Heard.ENDED and detection:
                end_ms = round(self._endpointer.heard_s * 1000)
                await self.send("input_audio_buffer.speech_stopped", audio_end_ms=end_ms, **item)
                await self._commit()
                answers = self.options["type"] == "realtime" and detection.get("create_response") is not False
                if answers and not self._active():
                    await self._respond({})
            elif event is Heard.ENDED:
                await self._commit()

    async def _commit(self) -> None:
        part: Json = {"type": "input_audio", "transcript": None}
        item = {"id": self._item_id, "type": "message", "role": "user", "content": [part]}
        previous, item_id, self._item_id = self.conversation.add(item), self._item_id, new_id("item")
        await self.send("input_audio_buffer.committed", previous_item_id=previous, item_id=item_id)
        await self._announce(item, previous)
        self.start(self._transcribe(self._endpointer.take(), item_id, part), in_order=True)

    async def _announce(self, item: Json, previous: str | None) -> None:
        for kind in ("conversation.item.added", "conversation.item.done"):
            await self.send(kind, previous_item_id=previous, item=item)

    async def _transcribe(self, segment: Segment, item_id: str, part: Json) -> None:
        """The LLM needs the words, whether or not the client asked for them."""
        own, wanted = {"item_id": item_id, "content_index": 0}, self._input.get("transcription")
        try:
            part["transcript"] = await self.services.transcribe(segment.audio) if segment.has_speech else ""
        except Exception as error:
            if wanted:
                await self.send(f"{_TRANSCRIPTION}.failed", error=openai_error(error), **own)
            for response in self._active():
                await response.stop("failed", {"error": openai_error(error)})
            return
        if wanted:
            usage = {"type": "duration", "seconds": round(len(segment.audio) / RATE, 3)}
            await self.send(f"{_TRANSCRIPTION}.delta", delta=part["transcript"], **own)
            await self.send(f"{_TRANSCRIPTION}.completed", transcript=part["transcript"], usage=usage, **own)

    async def _respond(self, own: Json) -> None:
        response = self.new_response(merged(self.options, _changes(own)))
        if response.in_conversation and self._active():
            raise CodedError("conversation_already_has_active_response", "A response is in progress.")
        self._responses = [*(one for one in self._responses if not one.is_over), response]
        await response.begin()

    def _active(self, response_id: str | None = None) -> list[Response]:
        """That response, or else the conversation's, if it is under way."""
        going = [one for one in self._responses if not one.is_over]
        return [one for one in going if (one.id == response_id if response_id else one.in_conversation)]

    async def _cancel(self, reason: str, response_id: str | None = None) -> bool:
        for response in (active := self._active(response_id)):
            await response.stop("cancelled", {"reason": reason})
        return bool(active)


def _checked(event: Json) -> str:
    if (kind := str(event.get("type"))) not in _EVENTS:
        raise CodedError("invalid_value", f"{kind!r:.60} is not a known type of event.")
    if (
        kind == "session.update"
        and isinstance(session := event.get("session"), dict)
        and "type" not in session
    ):
        raise CodedError(
            "missing_required_parameter", "session.type is missing. The beta protocol is not served."
        )
    try:
        shaped(_EVENTS[kind], event)
    except InputError as error:
        raise CodedError("invalid_value", str(error)) from None
    return kind


def _changes(given: Json) -> Json:
    """A null changes nothing, but for the two that it turns off."""
    return {
        name: _changes(value) if name in ("audio", "input", "output") and isinstance(value, dict) else value
        for name, value in given.items()
        if value is not None or name in ("turn_detection", "transcription")
    }
