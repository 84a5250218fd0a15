"""Simulated STT, LLM and TTS, with fixed or log-normal delays drawn from a seed."""

import asyncio
import functools
import json
import math
import random
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator, model_validator

from turnscope.core.audio_format import RATE, SAMPLES_PER_MS, Audio
from turnscope.core.dialogue import (
    Message,
    ReplyItem,
    Request,
    Token,
    TokenUsage,
    ToolCall,
    ToolSpec,
    new_call_id,
)
from turnscope.core.failure import ServiceError
from turnscope.core.json_values import parse_json
from turnscope.core.validation import Milliseconds, Share, key
from turnscope.pipeline.playout import CHARACTERS_PER_S
from turnscope.pipeline.providers.interfaces import LlmProvider, SttProvider, Transcript, TtsProvider
from turnscope.pipeline.service_settings import LlmSettings, ServiceSettings, Setup, SttSettings, TtsSettings
from turnscope.pipeline.tool_settings import TOOL_NAME, ToolSettings, check_spread

# Standard deviations from a normal distribution's median to its 95th percentile.
_Z_95 = 1.6449
BROKEN = "simulated break in mid-stream"
# LiveKit's EndCallTool is the first tool of many agents, and would end their calls in the first turn.
_HANGS_UP = re.compile(r"(^|_)(end_?(call|conversation|session)|hang_?up)", re.IGNORECASE)
# Pipecat's filter_incomplete_user_turns tells a model of three markers. Its versions differ in the first,
# with which a reply to a finished turn must begin.
_TURN_MARKERS = ("●◐○", "✓◐○")


class SimulatedSettings(ServiceSettings):
    latency_ms: Milliseconds
    p95_ms: Milliseconds | None = key(None, "Makes the wait log-normal, with this 95th percentile.")
    failure_rate: Share = key(0, "The share of requests that fail.")
    failure_mode: Literal["refuse", "hang", "break"] = key("refuse", "refuse, hang, or break midway.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_spread(self.latency_ms, self.p95_ms)
        return self


class SimulatedSttSettings(SimulatedSettings, SttSettings):
    latency_ms: Milliseconds = key(150, "The median wait for the transcript.")

    def build(self, setup: Setup) -> SttProvider:
        return SimulatedStt(self, setup.seed)


class SimulatedLlmSettings(SimulatedSettings, LlmSettings):
    latency_ms: Milliseconds = key(300, "The median wait for the first token.")
    tokens_per_s: float = key(50, "Its tokens are words.", gt=0)
    reply: str = key("This is a simulated reply. It lasts a few seconds, like a real one.", "What it says.")
    replies: list[str] = key([], "A reply for each of the first turns, ahead of `reply`.")
    calls: list[str] | None = key(
        None, "For serve: in each turn it calls the first of these that a bot offers. JSON may follow a name."
    )

    @field_validator("calls")
    @classmethod
    def _check_calls(cls, calls: list[str] | None) -> list[str] | None:
        for call in calls or ():
            _name_and_arguments(call)
        return calls

    def build(self, setup: Setup) -> LlmProvider:
        return SimulatedLlm(self, setup.seed, setup.tools)


class SimulatedTtsSettings(SimulatedSettings, TtsSettings):
    latency_ms: Milliseconds = key(100, "The median wait for the first audio.")
    leading_silence_ms: Milliseconds = key(0, "The silence that starts a reply.")

    def build(self, setup: Setup) -> TtsProvider:
        return SimulatedTts(self, setup.seed)


class Delays:
    def __init__(self, settings: SimulatedSettings | ToolSettings, seed: int, service: str) -> None:
        self._settings = settings
        # A stream for each service, so that changing one leaves the others' draws as they were.
        self._random = random.Random(f"{seed}/{service}")

    def draw(self) -> tuple[float, bool]:
        """The next delay in milliseconds, and whether that request fails."""
        median, p95 = self._settings.latency_ms or 0, self._settings.p95_ms
        sigma = math.log(p95 / median) / _Z_95 if p95 else 0.0
        return median * self._random.lognormvariate(
            0, sigma
        ), self._random.random() < self._settings.failure_rate

    async def wait(self, may_fail: bool = True) -> bool:
        """Waits the next delay, and says whether the request is to break midway."""
        delay_ms, fails = self.draw()
        await asyncio.sleep(delay_ms / 1000)
        if not (fails and may_fail):
            return False
        if self._settings.failure_mode == "refuse":
            raise ServiceError("simulated failure", "refused")
        if self._settings.failure_mode == "hang":
            await asyncio.Event().wait()
        return True


class SimulatedStt(SttProvider):
    def __init__(self, settings: SimulatedSttSettings, seed: int) -> None:
        self._delays = Delays(settings, seed, "stt")

    async def transcribe(
        self, audio: Audio, request: Request, draft: str = "", final: bool = True
    ) -> Transcript:
        if await self._delays.wait():
            raise ServiceError(BROKEN, "dropped")
        return Transcript(f"(simulated transcript of {len(audio) / RATE:.1f} s of audio)")


class SimulatedLlm(LlmProvider):
    def __init__(
        self, settings: SimulatedLlmSettings, seed: int, tools: Mapping[str, ToolSettings] | None = None
    ) -> None:
        self._settings = settings
        self._tools = tools or {}
        self._arguments = dict(map(_name_and_arguments, settings.calls or ()))
        self._delays = Delays(settings, seed, "llm")

    async def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[ReplyItem]:
        """Streams the turn's reply, a word to a token, once it has called the tools that are due."""
        breaks = await self._delays.wait()
        read = sum(len(message["content"].split()) for message in messages)
        if due := self._tools_due(messages, request):
            yield Token(due[0].name, reasoning=True)
            if breaks:
                raise ServiceError(BROKEN, "dropped")
            for tool in due:
                arguments = self._arguments.get(tool.name) or _example(tool.parameters) or {}
                yield ToolCall(new_call_id(), tool.name, json.dumps(arguments))
            yield TokenUsage(read, len(due))
            return
        loop = asyncio.get_running_loop()
        start = loop.time()
        turn = sum(message["role"] == "user" for message in messages)
        reply = next(iter(self._settings.replies[max(turn - 1, 0) :]), self._settings.reply)
        words = re.findall(r"\s*\S+", reply)[: request.max_tokens]
        for index, word in enumerate(words):
            await asyncio.sleep(max(start + index / self._settings.tokens_per_s - loop.time(), 0))
            yield Token(word if index else _turn_marker(messages) + word)
            if breaks and index >= (len(words) - 1) // 2:
                raise ServiceError(BROKEN, "dropped")
        yield TokenUsage(read, len(words))

    def _tools_due(self, messages: Sequence[Message], request: Request) -> list[ToolSpec]:
        """Those of this turn's next round. With no `[tools]` tables, a turn has one call."""
        asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
        done = sum("tool_calls" in message for message in messages[max(asked, default=0) :])
        offered = {tool.name: tool for tool in request.tools}
        if self._settings.calls is not None:
            chosen = [offered[name] for name in self._arguments if name in offered]
        else:
            chosen = [tool for tool in request.tools if not (self._tools or _HANGS_UP.search(tool.name))]
        # A greeting calls nothing.
        rounds: dict[int, list[ToolSpec]] = {1: chosen[:1]} if chosen and asked else {}
        for tool in request.tools:
            own = self._tools.get(tool.name) if tool not in chosen else None
            if own and (own.turns is None or len(asked) in own.turns):
                rounds.setdefault(own.round, []).append(tool)
        due = rounds[sorted(rounds)[done]] if done < len(rounds) else []
        return due or list(request.tools[:1] if request.must_call else ())


def _name_and_arguments(call: str) -> tuple[str, dict[str, Any]]:
    name, _, given = call.strip().partition(" ")
    try:
        arguments = parse_json(given or "{}")
    except ValueError:
        arguments = None
    if not (TOOL_NAME.fullmatch(name) and isinstance(arguments, dict)):
        raise ValueError("""give a tool's name, and then any arguments, as in 'book {"people": 4}'.""")
    return name, arguments


def _turn_marker(messages: Sequence[Message]) -> str:
    told = set("".join(message["content"] for message in messages if message["role"] == "system"))
    return next((f"{markers[0]} " for markers in _TURN_MARKERS if told.issuperset(markers)), "")


def _example(schema: Any) -> Any:
    """A plain value that fits a JSON Schema, which comes from its own examples if it has any."""
    if not isinstance(schema, dict):
        return None
    for name in ("default", "const", "minimum"):
        if name in schema:
            return schema[name]
    for name in ("examples", "enum", "anyOf", "oneOf"):
        if isinstance(choices := schema.get(name), list) and choices:
            return _example(choices[0]) if name.endswith("Of") else choices[0]
    kind, properties, required = (schema.get(name) for name in ("type", "properties", "required"))
    if isinstance(properties, dict) and isinstance(required, list):
        return {name: _example(one) for name, one in properties.items() if name in required}
    plain = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}, "null": None}
    return plain.get(str(kind[0] if isinstance(kind, list) and kind else kind), "simulated")


class SimulatedTts(TtsProvider):
    def __init__(self, settings: SimulatedTtsSettings, seed: int) -> None:
        self._settings = settings
        self._first = Delays(settings, seed, "tts")
        # Apart, so that a turn's first delay does not depend on how far earlier replies got.
        self._later = Delays(settings, seed, "tts, later pieces")
        self._buzz = Buzz()

    async def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        """A wordless buzz with no gaps, for as long as the text would take to say."""
        breaks = await (self._later.wait(may_fail=False) if request.chunk else self._first.wait())
        if not request.chunk and self._settings.leading_silence_ms:
            yield np.zeros(round(self._settings.leading_silence_ms * SAMPLES_PER_MS), np.float32)
        yield self._buzz.take(len(text) * RATE // CHARACTERS_PER_S // (1 + breaks))
        if breaks:
            raise ServiceError(BROKEN, "dropped")


class Buzz:
    def __init__(self) -> None:
        self._audio = _buzz()
        self._position = 0

    def take(self, count: int) -> Audio:
        start, self._position = self._position, (self._position + count) % len(self._audio)
        return np.take(self._audio, np.arange(start, start + count), mode="wrap")


@functools.cache
def _buzz(seconds: int = 8) -> Audio:
    """The simulated voice.

    Its pitch and level wander like a voice's: an echo canceller cannot lock on to a steady tone.
    """
    draws = np.random.default_rng(0)
    time = np.arange(seconds * RATE) / RATE

    def wander(low: float, high: float, per_s: int) -> NDArray[np.float64]:
        return np.interp(
            time, np.arange(seconds * per_s + 1) / per_s, draws.uniform(low, high, seconds * per_s + 1)
        )

    phase = 2 * np.pi * np.cumsum(wander(120, 240, 6)) / RATE
    harmonics = sum(np.sin(number * phase) / number * wander(0.2, 1, 10) for number in range(1, 17))
    return np.asarray(0.3 * harmonics * wander(0.35, 1, 9) ** 2, np.float32)
