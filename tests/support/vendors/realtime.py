"""OpenAI's Realtime protocol on the stand-in server in server.py."""

import base64
import itertools

from openai.types.realtime import (
    RealtimeClientEvent,
    RealtimeSessionCreateRequest,
    RealtimeTranscriptionSessionCreateRequest,
)
from pydantic import TypeAdapter, ValidationError

from tests.support.vendors.openai_routes import ENDED, language_fault, refusal
from tests.support.vendors.sockets import REPLY, WORDS, Hearing, encoded

_CLIENT_EVENT = TypeAdapter(RealtimeClientEvent)
_SESSIONS = {
    "realtime": RealtimeSessionCreateRequest,
    "transcription": RealtimeTranscriptionSessionCreateRequest,
}
_USAGE = {"input_tokens": 30, "output_tokens": 50, "output_token_details": {"audio_tokens": 40}}


class _CancelledError(Exception):
    pass


class RealtimeRoute:
    async def _azure_realtime(self, request):
        if "api-key" not in request.headers or not {"api-version", "deployment"} <= request.query.keys():
            return refusal("Access denied.", "401", 401)
        return await self._realtime(request)

    async def _realtime(self, request):
        model = request.query.get("model") or request.query.get("deployment")
        if request.query.get("intent") == "transcription" and str(model).startswith("gpt-"):
            return refusal("You must not provide a model parameter for transcription sessions.")
        if self.after_shutdowns and ENDED.match(str(model)):
            return refusal(f"The model `{model}` does not exist.", "model_not_found", 404)
        session = _Session(self, request)
        return await self._converse(request, session.on_message, {"type": "session.created", "session": {}})


class _Session:
    def __init__(self, vendors, request):
        self._vendors, self._request = vendors, request
        self._socket, self._settings = None, {}
        self._hearing, self._numbers, self._turn = Hearing(24_000, 0.4), itertools.count(1), 0
        # The conversation: each item's audio, in bytes.
        self._items = {}
        self._active = set()
        # The calls that still need a result, and how many rounds this turn has had.
        self._open_calls, self._rounds = set(), 0

    def on_message(self, socket, event):
        self._socket, kind = socket, event["type"]
        if kind == "input_audio_buffer.append":
            return self._hear(base64.b64decode(event["audio"]))
        try:
            _CLIENT_EVENT.validate_python(event)
        except ValidationError as error:
            return self._error(event, "invalid_value", error.errors()[0]["msg"])
        handlers = {
            "session.update": self._update,
            "input_audio_buffer.commit": lambda _: self._commit(stopped=False),
            "response.create": self._create,
            "response.cancel": self._cancel,
            "conversation.item.create": self._add_result,
            "conversation.item.truncate": self._edit,
            "conversation.item.delete": self._edit,
        }
        return handlers[kind](event) if kind in handlers else None

    def _send(self, kind, **fields):
        return self._socket.send_json({"type": kind, **fields})

    def _error(self, event, code, message):
        """As most of OpenAI's errors do, it leaves the session open."""
        self._vendors.realtime_errors.append(code)
        error = {"type": "invalid_request_error", "code": code, "message": message}
        return self._send("error", error=error | {"event_id": event.get("event_id")})

    def _update(self, event):
        session = event["session"]
        heard = session.get("audio", {}).get("input", {})
        transcription = heard.get("transcription") or {}
        if unknown := session.keys() - _SESSIONS[session["type"]].model_fields.keys():
            return self._error(event, "unknown_parameter", f"Unknown parameter: 'session.{min(unknown)}'.")
        if fault := language_fault(transcription.get("model"), transcription.keys()):
            return self._error(event, "invalid_value", fault)
        no_vad = transcription.get("model") in ("gpt-live-transcribe", "gpt-realtime-whisper")
        if no_vad and session["type"] == "transcription" and heard.get("turn_detection"):
            return self._error(event, "invalid_value", "Turn detection is not supported for this model.")
        self._settings.update(session)
        return self._send("session.updated", session=self._settings)

    def _hear(self, pcm):
        if not self._settings.get("audio", {}).get("input", {}).get("turn_detection", True):
            return None
        change = self._hearing.feed(pcm)
        if change == "start":
            self._active.clear()
            return self._send("input_audio_buffer.speech_started", item_id=f"heard-{self._turn + 1}")
        return self._commit(stopped=True) if change == "stop" else None

    async def _commit(self, stopped):
        vendors, self._turn = self._vendors, self._turn + 1
        item = {"item_id": f"heard-{self._turn}"}
        self._items[item["item_id"]] = 0
        if stopped:
            end_ms = round(self._hearing.seconds * 1000)
            await self._send("input_audio_buffer.speech_stopped", audio_end_ms=end_ms, **item)
        await self._send("input_audio_buffer.committed", **item)
        words = "" if vendors.fault == "empty" else WORDS
        if self._settings["type"] == "transcription":
            await vendors._work()
            await self._send("conversation.item.input_audio_transcription.delta", delta=words[:4], **item)
            await vendors._midway(self._request)
        await self._send("conversation.item.input_audio_transcription.completed", transcript=words, **item)
        if self._settings["type"] == "realtime":
            self._rounds = 0
            await self._answer()

    def _answer(self):
        offered = [tool["name"] for tool in self._settings.get("tools", [])]
        calls = self._vendors._calls_due(offered, self._rounds)
        self._rounds += 1
        return self._respond(self._vendors.preamble if calls else REPLY[:40], self._items, calls)

    def _add_result(self, event):
        item = event["item"]
        if item.get("call_id") not in self._open_calls:
            return self._error(event, "invalid_tool_call_id", "Tool call ID not found in conversation.")
        if len(item.get("id", "")) > 32:
            return self._error(event, "string_above_max_length", "item.id is over 32 characters.")
        self._open_calls.remove(item["call_id"])
        self._items[item.get("id")] = 0
        return self._send("conversation.item.added", item=item)

    def _create(self, event):
        response = event.get("response", {})
        if response.get("conversation") == "none":
            return self._respond(response["input"][0]["content"][0]["text"], {})
        if self._active:
            return self._error(event, "conversation_already_has_active_response", "One is in progress.")
        return self._answer()

    def _cancel(self, event):
        if not (
            cancelled := self._active & {event["response_id"]} if "response_id" in event else self._active
        ):
            return self._error(event, "response_cancel_not_active", "No active response found.")
        self._active = self._active - cancelled
        return None

    def _edit(self, event):
        if (size := self._items.get(item := event["item_id"])) is None:
            return self._error(event, "item_not_found", f"Item {item} does not exist.")
        if event["type"].endswith("delete"):
            del self._items[item]
        elif event["audio_end_ms"] > size / 48:
            return self._error(
                event, "invalid_value", f"Audio content of {size // 48} ms is already shorter."
            )
        return self._send(f"{event['type']}d", item_id=item)

    async def _respond(self, text, conversation, calls=()):
        vendors, number = self._vendors, next(self._numbers)
        response_id, status = f"r{number}", vendors.realtime_status
        for event in vendors.realtime_preface:
            await self._socket.send_json(event)
        self._active.add(response_id)
        await self._send("response.created", response={"id": response_id})
        size = -(-len(text) // vendors.realtime_items) or 1
        try:
            for part, start in enumerate(range(0, len(text), size)):
                own = {
                    "response_id": response_id,
                    "item_id": f"said-{number}" + (f"-{part + 1}" if part else ""),
                }

                async def send(audio, own=own):
                    if response_id not in self._active:
                        raise _CancelledError
                    conversation[own["item_id"]] = conversation.get(own["item_id"], 0) + len(audio)
                    await self._send("response.output_audio.delta", delta=encoded(audio), **own)

                piece = text[start : start + size]
                await self._send("response.output_audio_transcript.delta", delta=piece, **own)
                await vendors._say(self._request, piece, 24_000, send)
        except _CancelledError:
            status = "cancelled"
        if calls:
            await vendors._work()
        self._open_calls |= {call.id for call in calls}
        conversation |= {call.item["id"]: 0 for call in calls}
        self._active.discard(response_id)
        details = {"type": status, "reason": "content_filter"} if status == "incomplete" else None
        response = {"id": response_id, "status": status, "status_details": details, "usage": _USAGE}
        await self._send("response.done", response=response | {"output": [call.item for call in calls]})
