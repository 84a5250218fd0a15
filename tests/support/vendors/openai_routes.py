"""`serve`'s HTTP routes on the stand-in server, behind OpenAI's rules. Its client gives the known fields."""

import json
import re
import struct
import time
from contextlib import aclosing

from aiohttp import web
from openai.types.audio.speech_create_params import SpeechCreateParams
from openai.types.audio.transcription_create_params import TranscriptionCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.support.vendors.scripted import Scripted
from tests.support.vendors.tools import chat_fault, chat_rounds, responses_fault, responses_rounds
from turnscope.core.dialogue import Token, TokenUsage
from turnscope.net.stop_reasons import TokenLimitError
from turnscope.server import chat, responses, speech, transcriptions
from turnscope.server.protocol import shaped

REASONS = re.compile(r"gpt-[5-9]|o\d")
ENDED = re.compile(r"tts-1|whisper-1|gpt-4|gpt-realtime(-mini)?$")


def refusal(message, code=None, status=400):
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return web.json_response({"error": error}, status=status)


def language_fault(model, names):
    if {"language", "languages"} <= names:
        return "Give language or languages, not both."
    # A lone `language` is let through for any model, as Pipecat's own service sends one to gpt-transcribe.
    if "languages" in names and model not in ("gpt-transcribe", "gpt-live-transcribe"):
        return "Unsupported parameter: 'languages' is not supported with this model."
    return None


def _reasons_without_tools(model, effort):
    by_default = {"gpt-5.4": "none", "gpt-5.6": "medium"}.get(model[:7])
    return by_default and (effort or by_default) != "none"


def wav_header(rate):
    """A stream's, whose lengths are unknown."""
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, rate * 2, 2, 16)
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + layout + b"data\xff\xff\xff\xff"


async def _with_reasoning(events, signature):
    signed = {"type": "reasoning", "summary": [], "encrypted_content": signature}
    async with aclosing(events):
        async for event in events:
            if event["type"] == "response.completed":
                event["response"]["output"].insert(0, signed)
            yield event
            if event["type"] == "response.created":
                yield {"type": "response.output_item.done", "item": signed}


class OpenAIRoutes:
    def _refuse(self, body, known, required):
        """The refusal that OpenAI would give this request, if any."""
        given = {name for name, value in body.items() if value is not None}
        if unknown := sorted(body.keys() - known.__annotations__.keys()):
            return refusal(f"Unknown parameter: '{unknown[0]}'.", "unknown_parameter")
        if missing := [name for name in ("model", *required) if not body.get(name)]:
            return refusal(f"Missing required parameter: '{missing[0]}'.", "missing_required_parameter")
        if self.after_shutdowns and (ENDED.match(body["model"]) or known is SpeechCreateParams):
            return refusal(f"The model `{body['model']}` does not exist.", "model_not_found", 404)
        if REASONS.match(body["model"]) and "max_tokens" in given:
            return refusal(
                "Unsupported parameter: 'max_tokens' is not supported with this model. "
                "Use 'max_completion_tokens' instead.",
                "unsupported_parameter",
            )
        if REASONS.match(body["model"]) and body.get("temperature") not in (None, 1):
            return refusal("Unsupported value: 'temperature' takes only the default.", "unsupported_value")
        if "stream_options" in given and not body.get("stream"):
            return refusal("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
        return None

    async def _generate(self, request, body, limit, effort, calls):
        """The model's output. It notes when it really gave each first token."""
        start, words, limit = time.perf_counter(), self._words(), limit or 10**6
        thought = self.reasoning_tokens if REASONS.match(body["model"]) and effort != "none" else 0
        cut, words = thought + len(words) > limit, words[: max(limit - thought, 0)]
        # A stream opens before it has any text.
        yield Token("")
        await self._work()
        self.first_token_ms[request.headers.get("X-Request-Id")] = (time.perf_counter() - start) * 1000
        if calls:
            words = []
            yield Token("Let me check. " if "preamble" in calls[0].name else self.preamble)
        for call in calls:
            yield call
        for number, word in enumerate(words):
            yield Token(f" {word}" if number or body.get("stream") else word)
            await self._between_tokens(request)
        yield TokenUsage(40, len(words) + min(thought, limit), min(thought, limit))
        if cut:
            raise TokenLimitError("The limit was reached.")

    async def _azure_chat(self, request):
        if "api-key" not in request.headers or "api-version" not in request.query:
            return refusal("Access denied due to missing subscription key.", "401", 401)
        if "max_tokens" in await request.json():
            return refusal("Unsupported parameter: 'max_tokens'.", "unsupported_parameter")
        return await self._chat(request)

    async def _chat(self, request):
        body = await request.json()
        if (refused := self._refuse(body, CompletionCreateParamsStreaming, ["messages"])) is not None:
            return refused
        if body.get("tools") and _reasons_without_tools(body["model"], body.get("reasoning_effort")):
            return refusal("Function tools with reasoning_effort are not supported here. Use /v1/responses.")
        if fault := chat_fault(body, self.signatures):
            return refusal(fault)
        self.messages.append(body)
        limit = body.get("max_completion_tokens") or body.get("max_tokens")
        calls = self._calls_due(
            [tool["function"]["name"] for tool in body.get("tools") or ()], chat_rounds(body)
        )
        reply = self._generate(request, body, limit, body.get("reasoning_effort"), calls)
        return await chat.complete(Scripted(self, request, reply), request)

    async def _responses(self, request):
        body = await request.json()
        if (refused := self._refuse(body, ResponseCreateParamsStreaming, ["input"])) is not None:
            return refused
        if '"type": "text"' in json.dumps(body["input"]):
            return refusal("Invalid value: 'text'. Supported values are: 'input_text'.", "invalid_value")
        if fault := responses_fault(body, self.signatures, bool(REASONS.match(body["model"]))):
            return refusal(fault)
        self.messages.append(body)
        effort = (body.get("reasoning") or {}).get("effort")
        calls = self._calls_due([tool["name"] for tool in body.get("tools") or ()], responses_rounds(body))
        reply = self._generate(request, body, body.get("max_output_tokens"), effort, calls)
        events = responses.events(Scripted(self, request, reply), shaped(responses.ResponsesBody, body))
        if calls and calls[0].id in self.signatures and body.get("include"):
            events = _with_reasoning(events, self.signatures[calls[0].id])
        return await responses.deliver(request, body.get("stream"), events)

    async def _transcription(self, request):
        form = await request.post()
        self.messages.append({name: value for name, value in form.items() if name != "file"})
        fields = {name.partition("[")[0]: value for name, value in form.items()}
        if (refused := self._refuse(fields, TranscriptionCreateParamsStreaming, ["file"])) is not None:
            return refused
        lists = ("languages", "keywords", "include", "timestamp_granularities")
        if fault := language_fault(form["model"], fields.keys()):
            return refusal(fault)
        if any(name in form for name in lists) or str(form.get("chunking_strategy")).startswith("{"):
            return refusal("Invalid value: a list or table must be sent with brackets.")
        if form["file"].file.read(4) != b"RIFF" or not form["file"].filename.endswith(".wav"):
            return refusal("Invalid file format.")
        form["file"].file.seek(0)
        return await transcriptions.transcribe(Scripted(self, request), request)

    async def _speech(self, request):
        self.messages.append(body := await request.json())
        if (refused := self._refuse(body, SpeechCreateParams, ["input", "voice"])) is not None:
            return refused
        return await speech.speak(Scripted(self, request), request, self.speech_rate)
