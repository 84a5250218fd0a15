"""Providers that replay a stored run's own timings and words."""

import asyncio
import re
import statistics
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from turnscope.core.audio_format import SAMPLES_PER_MS, Audio
from turnscope.core.chunker import Chunker
from turnscope.core.dialogue import Message, ReplyItem, Request, Token, ToolCall
from turnscope.core.failure import ServiceError
from turnscope.instrumentation.marks.kinds import (
    Audible,
    CallerSpeech,
    Judgement,
    LlmEnd,
    LlmStart,
    LlmText,
    Mark,
    OperationStart,
    OperationStatus,
    Silence,
    SttEnd,
    ToolEnd,
    ToolStart,
    TtsAudio,
    TtsStart,
    every,
)
from turnscope.instrumentation.records.attempts import Attempt, OperationMarks, group_attempts
from turnscope.pipeline.providers import simulated
from turnscope.pipeline.providers.interfaces import LlmProvider, SttProvider, Tool, Transcript, TtsProvider
from turnscope.pipeline.settings import AgentSettings

_TOKEN = re.compile(r"\s*(?:\w+|[^\w\s])")
# What a timer and the hand-over to the next stage add. The stored times include it already.
_OVERSHOOT_MS = 1.5
_FIRST_OUTPUT: dict[str, tuple[type[Mark], type[Mark]]] = {
    "stt": (Silence, SttEnd),
    "llm": (LlmStart, LlmText),
    "tts": (TtsStart, TtsAudio),
}


class RecordedTimings:
    """What a stored run's services did for each of the caller's sounds."""

    def __init__(
        self,
        marks: Sequence[Mark],
        tts_settings: Mapping[str, Any],
        ms_per_character: float,
        changes: Mapping[str, Any],
    ) -> None:
        self.sounds = every(marks, CallerSpeech)
        self.attempts = group_attempts(marks)
        self.tts_settings = tts_settings
        self.ms_per_character = ms_per_character
        self._changes = changes
        rounds = [part for one in self.attempts for part in _rounds(one)]
        # By the ID that each is given when it is made again.
        self.tool_calls = {
            _call_id(one, call.start): call
            for one in self.attempts
            for call in one.operations
            if isinstance(call.start, ToolStart)
        }
        self.usual_ms = {
            service: statistics.median(
                [
                    ms
                    for one in (rounds if service == "llm" else self.attempts)
                    if (ms := _wait_ms(one, service)) is not None
                ]
                or [0]
            )
            for service in _FIRST_OUTPUT
        }

    def changed(self, service: str, *keys: str) -> bool:
        """Whether the user has set one of these keys, which then wins over the recording."""
        return any(key in self._changes.get(service, {}) for key in keys)

    def usual_answer(self, tool: str) -> dict[str, Any]:
        """The `latency_ms` and `result` that simulate a tool, if it ever answered."""
        ends = [
            (call.end.at_ms - call.start.at_ms, call.end.result or "")
            for call in self.tool_calls.values()
            if call.start.text == tool and isinstance(call.end, ToolEnd) and call.end.status == "ok"
        ]
        if not ends:
            return {}
        return {
            "latency_ms": max(round(statistics.median(ms for ms, _ in ends), 2), 1),
            "result": ends[-1][1],
        }


def _call_id(attempt: Attempt, start: OperationStart) -> str:
    return f"stored_{attempt.number}_{start.operation}"


def _rounds(attempt: Attempt) -> list[Attempt]:
    """An attempt cut at each request to the LLM. There is one more after each round of tool calls."""
    starts = [index for index, mark in enumerate(attempt.marks) if isinstance(mark, LlmStart)]
    return [Attempt(attempt.number, attempt.marks[start:end]) for start, end in pairwise([*starts, None])]


def _shows_reply(attempt: Attempt) -> bool:
    """A guess that was dropped while its tool calls waited shows nothing of them."""
    if (end := attempt.first(LlmEnd)) and end.tool_calls:
        return attempt.first(ToolStart) is not None
    return attempt.at(TtsStart) is not None or _status(attempt, "llm") == "failed"


def _first_operation(attempt: Attempt, service: str) -> OperationMarks | None:
    return next((one for one in attempt.operations if one.start.service == service), None)


def _status(attempt: Attempt, service: str) -> OperationStatus | None:
    operation = _first_operation(attempt, service)
    return operation.end.status if operation and operation.end else None


def _wait_ms(attempt: Attempt, service: str) -> float | None:
    """How long the service's first output took, with any wait for a fallback."""
    start, end = map(attempt.at, _FIRST_OUTPUT[service])
    if service == "llm" and end is None and attempt.first(ToolStart):
        end = attempt.at(LlmEnd)
    unfinished = service == "stt" and _status(attempt, "stt") != "ok"
    return None if start is None or end is None or unfinished else end - start


class AttemptMatcher:
    """Finds, for a request of the new call, the attempt that stood in its place in the stored one."""

    def __init__(
        self, timings: RecordedTimings, settings: AgentSettings, seed: int, now_ms: Callable[[], float]
    ) -> None:
        self.timings = timings
        # Only the simulated services are replayed.
        self.settings: Any = settings
        self._now_ms = now_ms
        self._delays = {
            name: simulated.Delays(one, seed, name)
            for name, one in settings.services.items()
            if isinstance(one, simulated.SimulatedSettings)
        }
        self._attempts: list[Attempt] = []
        self._shift_ms = 0.0
        self._next = 0
        self._matched: dict[int, list[Attempt]] = {}

    def caller_spoke(self, sound: CallerSpeech) -> None:
        sounds = self.timings.sounds
        length_ms = sound.end_ms - sound.onset_ms
        # Sounds come in the same order, but those that fell on no reply are not played again.
        for index in (*range(self._next, len(sounds)), *range(self._next)):
            old = sounds[index]
            if abs(old.end_ms - old.onset_ms - length_ms) < 1:
                until_ms = sounds[index + 1].at_ms if index + 1 < len(sounds) else float("inf")
                self._attempts = [
                    one for one in self.timings.attempts if old.at_ms <= one.start_ms < until_ms
                ]
                self._shift_ms, self._next = sound.onset_ms - old.onset_ms, index + 1
                return

    def stored_now_ms(self) -> float:
        """The moment of the stored call that the new one has reached."""
        return self._now_ms() - self._shift_ms

    def match(self, request: Request, has: Callable[[Attempt], object]) -> Attempt | None:
        """The nearest in time that got far enough to show what the service did."""
        if request.attempt not in self._matched:
            then_ms = self.stored_now_ms()
            self._matched = {
                request.attempt: sorted(self._attempts, key=lambda one: abs(one.start_ms - then_ms))
            }
        return next(filter(has, self._matched[request.attempt]), None)

    async def wait(self, service: str, old: Attempt | None, own_ms: float | None = None) -> None:
        if self.timings.changed(service, "latency_ms", "p95_ms", "failure_rate"):
            if await self._delays[service].wait():
                raise ServiceError(simulated.BROKEN, "dropped")
            return
        wait_ms = own_ms if own_ms is not None else _wait_ms(old, service) if old else None
        failed = _first_operation(old, service) if old and wait_ms is None else None
        if failed and failed.end and failed.end.failure:
            await asyncio.sleep((failed.end.at_ms - failed.start.at_ms) / 1000)
            raise ServiceError(f"as in the stored run: {failed.end.failure.message}", failed.end.failure.kind)
        wait_ms = self.timings.usual_ms[service] if wait_ms is None else wait_ms
        await asyncio.sleep((wait_ms - _OVERSHOOT_MS) / 1000)


class RecordedStt(SttProvider):
    def __init__(self, matcher: AttemptMatcher, streamed: bool) -> None:
        self._matcher = matcher
        self.streams = streamed

    async def transcribe(
        self, audio: Audio, request: Request, draft: str = "", final: bool = True
    ) -> Transcript:
        old = self._matcher.match(request, lambda one: _status(one, "stt") in ("ok", "failed"))
        await self._matcher.wait("stt", old)
        end = old.first(SttEnd) if old else None
        if end is None:
            return Transcript("")
        return Transcript(end.text or "", end.doubtful, ending=end.ending, assent=end.assent)


class RecordedLlm(LlmProvider):
    def __init__(self, matcher: AttemptMatcher) -> None:
        self._matcher = matcher

    async def ending(self, messages: Sequence[Message], request: Request) -> float | None:
        old = self._matcher.match(request, lambda one: one.first(Judgement))
        judgement = old.first(Judgement) if old else None
        return judgement.evidence.get("llm") if judgement else None

    async def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[ReplyItem]:
        timings, settings = self._matcher.timings, self._matcher.settings.llm
        whole = self._matcher.match(request, _shows_reply)
        old = next(iter(_rounds(whole)[request.chunk :]), None) if whole else None
        began = asyncio.get_running_loop().time()
        await self._matcher.wait("llm", old)
        end = old.first(LlmEnd) if old else None
        text = end.text if end and not timings.changed("llm", "reply") else None
        calls = old.every(ToolStart) if old else []
        tokens = _TOKEN.findall((end.text or "") if calls and end else text or settings.reply)
        times = [index * 1000 / settings.tokens_per_s for index in range(len(tokens) + 1)]
        if old and tokens and (text or calls) and not timings.changed("llm", "tokens_per_s"):
            times = _token_times(tokens, old, timings.tts_settings)
        loop = asyncio.get_running_loop()
        start = loop.time()
        for token, at_ms in zip([*tokens, None], times, strict=True):
            await asyncio.sleep(start + at_ms / 1000 - loop.time())
            if token:
                yield Token(token)
        if old and end and calls:
            if tokens and not timings.changed("llm", "latency_ms", "p95_ms", "tokens_per_s"):
                await asyncio.sleep(began + (end.at_ms - old.start_ms - _OVERSHOOT_MS) / 1000 - loop.time())
            for call in calls:
                yield ToolCall(_call_id(old, call), call.text or "", call.arguments or "")


def _token_times(tokens: Sequence[str], old: Attempt, tts: Mapping[str, Any]) -> list[float]:
    """When each token came, in ms.

    From the first, and then the stream's end. The first piece is ready just when it was before.
    """
    first_ms, piece_ms = old.latest(LlmText, old.at(TtsStart)) or 0, old.at(TtsStart) or 0
    if written_ms := next((end.at_ms for end in old.every(LlmEnd) if not end.tool_calls), None):
        # A watched bot may have held its text back from TTS.
        piece_ms = min(piece_ms, written_ms)
    end_ms = max(piece_ms, first_ms, *(end.last_token_ms or 0 for end in old.every(LlmEnd)))
    chunker = Chunker(tts["first_clause_words"], tts.get("whole_reply", False))
    trigger = next((index for index, token in enumerate(tokens) if chunker.feed(token)), len(tokens))
    places = [0, trigger + 1e-9, len(tokens) + 2e-9]
    times = (
        np.interp(np.arange(len(tokens) + 1), places, [first_ms, max(piece_ms, first_ms), end_ms]) - first_ms
    )
    return [float(ms) for ms in times]


class RecordedTts(TtsProvider):
    def __init__(self, matcher: AttemptMatcher) -> None:
        self._matcher = matcher
        self._buzz = simulated.Buzz()
        self._ms_per_character = matcher.timings.ms_per_character

    async def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        timings = self._matcher.timings
        old = self._matcher.match(request, lambda one: one.at(TtsAudio) or _status(one, "tts") == "failed")
        own_ms = None
        if old and request.chunk:
            pieces = list(zip(old.every(TtsStart), old.every(TtsAudio), strict=False))[request.chunk :]
            own_ms = max(pieces[0][1].at_ms - pieces[0][0].at_ms, 0) if pieces else timings.usual_ms["tts"]
        await self._matcher.wait("tts", old, own_ms)
        audible = old.first(Audible) if old else None
        silence_ms = (audible.silence_ms if audible else None) or 0
        if timings.changed("tts", "leading_silence_ms"):
            silence_ms = self._matcher.settings.tts.leading_silence_ms
        silence = np.zeros(0 if request.chunk else round(silence_ms * SAMPLES_PER_MS), np.float32)
        yield np.concatenate(
            [silence, self._buzz.take(round(len(text) * self._ms_per_character * SAMPLES_PER_MS))]
        )


class RecordedTool(Tool):
    """Answers each stored call as it was answered then, and any other call as `usual` does."""

    def __init__(self, timings: RecordedTimings, usual: Tool) -> None:
        self.spec = usual.spec
        self._calls = timings.tool_calls
        self._usual = usual

    async def run(self, call: ToolCall) -> str:
        old = self._calls.get(call.id)
        if old is None or not isinstance(old.end, ToolEnd) or old.end.status == "cancelled":
            return await self._usual.run(call)
        await asyncio.sleep((old.end.at_ms - old.start.at_ms - _OVERSHOOT_MS) / 1000)
        if old.end.failure:
            raise ServiceError(f"as in the stored run: {old.end.failure.message}", old.end.failure.kind)
        return old.end.result or ""
