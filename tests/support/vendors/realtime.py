"""`serve`'s Realtime protocol on the stand-in server, with OpenAI's rules for its models, and faults."""

from tests.support.vendors.openai_routes import ENDED, language_fault, refusal
from tests.support.vendors.scripted import WORDS, Observed
from tests.support.vendors.sockets import REPLY
from tests.support.vendors.tools import responses_rounds
from turnscope.server.protocol import CodedError
from turnscope.server.realtime.response import Response
from turnscope.server.realtime.session import Realtime

_USAGE = {"input_tokens": 30, "output_tokens": 50, "output_token_details": {"audio_tokens": 40}}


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
        return await _Session(self, request).serve()


class _Session(Observed, Realtime):
    async def update(self, changes):
        heard = changes.get("audio", {}).get("input", {})
        transcription = heard.get("transcription") or {}
        if fault := language_fault(transcription.get("model"), transcription.keys()):
            raise CodedError("invalid_value", fault)
        no_vad = transcription.get("model") in ("gpt-live-transcribe", "gpt-realtime-whisper")
        if no_vad and changes["type"] == "transcription" and heard.get("turn_detection"):
            raise CodedError("invalid_value", "Turn detection is not supported for this model.")
        if changes["type"] == "realtime":
            self.services.transcribe = self._hear_at_once
        await super().update(changes)

    async def _hear_at_once(self, audio):
        """A speech-to-speech model does not wait for a transcript."""
        return "" if self.vendors.fault == "empty" else WORDS

    def new_response(self, options):
        return _Response(self, self.conversation, options)

    async def send(self, kind, **fields):
        vendors = self.vendors
        if kind == "error":
            vendors.realtime_errors.append(fields["error"]["code"])
        elif kind == "response.created":
            for event in vendors.realtime_preface:
                await self.socket.send_json(event)
        elif kind == "response.done":
            response = fields["response"] = fields["response"] | {"usage": _USAGE}
            if response["status"] == "completed" != vendors.realtime_status:
                response["status"] = vendors.realtime_status
                response["status_details"] = {"type": vendors.realtime_status, "reason": "content_filter"}
        await super().send(kind, **fields)


class _Response(Response):
    async def generate(self):
        vendors, calls = self._session.vendors, []
        if self.in_conversation:
            asked = {"input": self._conversation.items, "tools": self.options.get("tools", [])}
            calls = vendors._calls_due([tool["name"] for tool in asked["tools"]], responses_rounds(asked))
            text = vendors.preamble if calls else REPLY[:40]
        else:
            text = self.options["input"][0]["content"][0]["text"]
        vendors.realtime_said[self.id] = said = []
        size = -(-len(text) // vendors.realtime_items) or 1
        for start in range(0, len(text), size):
            try:
                await self.say(text[start : start + size])
            finally:
                said += [self._output[-1]["id"]] if self._output else []
            await self.end_message()
        if calls:
            await vendors._work()
        for call in calls:
            await self.call(call)
