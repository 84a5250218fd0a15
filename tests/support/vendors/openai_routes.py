"""OpenAI's HTTP routes on the stand-in server in server.py. Known fields come from the official client."""

import json
import re
import struct
import time

from aiohttp import web
from openai.types.audio.speech_create_params import SpeechCreateParams
from openai.types.audio.transcription_create_params import TranscriptionCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.support.vendors.sockets import WORDS
from tests.support.vendors.tools import chat_fault, chat_rounds, in_halves, responses_fault, responses_rounds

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


def wav_header(rate):
    """A stream's, whose lengths are unknown."""
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, rate * 2, 2, 16)
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + layout + b"data\xff\xff\xff\xff"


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

    def _generate(self, body, limit, effort):
        """The reply's words, the hidden reasoning that came before them, and whether the limit cut them."""
        words, limit = self._words(), limit or 10**6
        thought = self.reasoning_tokens if REASONS.match(body["model"]) and effort != "none" else 0
        return words[: max(limit - thought, 0)], min(thought, limit), thought + len(words) > limit

    async def _azure_chat(self, request):
        if "api-key" not in request.headers or "api-version" not in request.query:
            return refusal("Access denied due to missing subscription key.", "401", 401)
        if "max_tokens" in await request.json():
            return refusal("Unsupported parameter: 'max_tokens'.", "unsupported_parameter")
        return await self._chat(request)

    async def _chat(self, request):
        """It notes when it really sent each first token. Offered a tool, it says a word and calls it."""
        start, body = time.perf_counter(), await request.json()
        if (refused := self._refuse(body, CompletionCreateParamsStreaming, ["messages"])) is not None:
            return refused
        if fault := chat_fault(body, self.signatures):
            return refusal(fault)
        limit = body.get("max_completion_tokens") or body.get("max_tokens")
        words, thought, cut = self._generate(body, limit, body.get("reasoning_effort"))
        finish, head = "length" if cut else "stop", {"id": "c", "created": 0, "model": "m"}
        usage = {"prompt_tokens": 40, "completion_tokens": len(words) + thought}
        usage |= {
            "total_tokens": sum(usage.values()),
            "completion_tokens_details": {"reasoning_tokens": thought},
        }
        if not body.get("stream"):
            self.messages.append(body)
            await self._work()
            await self._midway(request)
            message = {"role": "assistant", "content": " ".join(words)}
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            return web.json_response(
                {**head, "object": "chat.completion", "choices": choices, "usage": usage}
            )
        response = await self._events(request)

        async def send(delta=None, finish=None, **more):
            choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
            chunk = {**head, "object": "chat.completion.chunk", "choices": choices, **more}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        await send({"role": "assistant", "content": ""})
        await self._work()
        self.first_token_ms[request.headers.get("X-Request-Id")] = (time.perf_counter() - start) * 1000
        offered = [tool["function"]["name"] for tool in body.get("tools") or ()]
        if calls := self._calls_due(offered, chat_rounds(body)):
            words, finish = [], "length" if cut else "tool_calls"
            if preamble := "Let me check. " if "preamble" in calls[0].name else self.preamble:
                await send({"content": preamble})
        for index, call in enumerate(calls):
            first = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
            if call.id in self.signatures:
                first["extra_content"] = {"google": {"thought_signature": self.signatures[call.id]}}
            for part in (first, *({"function": {"arguments": half}} for half in in_halves(call.arguments))):
                await send({"tool_calls": [{"index": index, **part}]})
        for word in words:
            await send({"content": f" {word}"})
            await self._between_tokens(request)
        await send({}, finish)
        if (body.get("stream_options") or {}).get("include_usage"):
            await send(usage=usage)
        await response.write(b"data: [DONE]\n\n")
        return response

    async def _responses(self, request):
        body = await request.json()
        if (refused := self._refuse(body, ResponseCreateParamsStreaming, ["input"])) is not None:
            return refused
        if (body.get("max_output_tokens") or 16) < 16:
            return refusal("Invalid 'max_output_tokens': expected at least 16.", "integer_below_min_value")
        if '"type": "text"' in json.dumps(body["input"]):
            return refusal("Invalid value: 'text'. Supported values are: 'input_text'.", "invalid_value")
        if fault := responses_fault(body, self.signatures, bool(REASONS.match(body["model"]))):
            return refusal(fault)
        effort = (body.get("reasoning") or {}).get("effort")
        words, thought, cut = self._generate(body, body.get("max_output_tokens"), effort)
        calls = self._calls_due([tool["name"] for tool in body.get("tools") or ()], responses_rounds(body))
        words = self.preamble.split() if calls else words
        content = [{"type": "output_text", "text": " ".join(words), "annotations": []}]
        whole = {
            "id": "resp",
            "object": "response",
            "status": "incomplete" if cut else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [{"type": "message", "role": "assistant", "content": content}] if words else [],
            "usage": {
                "input_tokens": 40,
                "output_tokens": len(words) + thought,
                "output_tokens_details": {"reasoning_tokens": thought},
            },
        }
        if calls and calls[0].id in self.signatures and body.get("include"):
            signed = {"type": "reasoning", "summary": [], "encrypted_content": self.signatures[calls[0].id]}
            whole["output"].insert(0, signed)
        whole["output"] += [call.item for call in calls]
        if not body.get("stream"):
            await self._work()
            return web.json_response(whole)
        response = await self._events(request)

        async def send(kind, **fields):
            await response.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

        await send(
            "response.created", response=whole | {"status": "in_progress", "output": [], "usage": None}
        )
        await self._work()
        for word in words:
            await send("response.output_text.delta", item_id="m", delta=f" {word}")
            await self._between_tokens(request)
        for item in whole["output"]:
            if "arguments" in item:
                await send("response.function_call_arguments.delta", delta=item["arguments"])
            await send("response.output_item.done", item=item)
        await send(f"response.{whole['status']}", response=whole)
        return response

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
        await self._work()
        await self._midway(request)
        return web.json_response({"text": "" if self.fault == "empty" else WORDS})

    async def _speech(self, request):
        self.messages.append(body := await request.json())
        if (refused := self._refuse(body, SpeechCreateParams, ["input", "voice"])) is not None:
            return refused
        if len(body["input"]) > 4096:
            return refusal("input is over 4096 characters.", "string_too_long")
        layout = body.get("response_format", "mp3")
        response = web.StreamResponse(headers={"Content-Type": f"audio/{layout}"})
        await response.prepare(request)
        if layout == "wav":
            await response.write(wav_header(self.speech_rate))

        async def in_odd_pieces(audio):
            await response.write(audio[:1001])
            await response.write(audio[1001:])

        await self._say(request, body["input"], self.speech_rate, in_odd_pieces)
        return response
