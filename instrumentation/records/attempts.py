"""One attempt at a reply, read from its marks: what became of it, and its stages."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from turnscope.instrumentation.marks.kinds import Kind, Mark, first
from turnscope.instrumentation.records.turn_record import STAGES, Wait

OPERATIONS = (
    ("stt", Kind.SILENCE, Kind.STT_END),
    ("llm", Kind.LLM_START, Kind.LLM_END),
    ("tool", Kind.TOOL_START, Kind.TOOL_END),
    ("tts", Kind.TTS_START, Kind.TTS_END),
    ("model", Kind.MODEL_START, Kind.MODEL_END),
    ("playback", Kind.SOUND_START, Kind.SOUND_END),
)
_NEVER = float("inf")

Timings = dict[str, float | int | bool | None]


def gap_ms(start_ms: float | None, end_ms: float | None) -> float | None:
    return None if start_ms is None or end_ms is None else round(end_ms - start_ms, 2)


@dataclass(frozen=True)
class Attempt:
    number: int
    marks: Sequence[Mark]

    def at(self, kind: Kind) -> float | None:
        mark = first(self.marks, kind)
        return mark.at_ms if mark else None

    def get(self, kind: Kind, key: str) -> Any:
        mark = first(self.marks, kind)
        return mark.data.get(key) if mark else None

    def every(self, kind: Kind) -> list[Mark]:
        return [mark for mark in self.marks if mark.kind is kind]

    def latest(self, kind: Kind, by_ms: float | None) -> float | None:
        """A fallback or a tool call starts a service's output afresh. This is the start that was used."""
        times = [mark.at_ms for mark in self.every(kind) if not mark.data.get("chunk")]
        return max((ms for ms in times if by_ms is None or ms <= by_ms), default=None)

    @property
    def operation_kinds(self) -> Sequence[tuple[str, Kind, Kind]]:
        """A speech-to-speech model's transcript is a by-product that nothing waits for."""
        return OPERATIONS if self.at(Kind.MODEL_START) is None else OPERATIONS[1:]

    @property
    def start_ms(self) -> float:
        return self.marks[0].at_ms

    @property
    def request_id(self) -> str | None:
        return next((mark.request_id for mark in self.marks if mark.request_id), None)

    @property
    def finished(self) -> bool:
        """Cancelled work ends a little after DONE, when its thread stops or its audio drains."""
        return self.at(Kind.DONE) is not None and all(
            len(self.every(start)) <= len(self.every(end)) for _, start, end in self.operation_kinds
        )

    @property
    def error(self) -> str | None:
        return next((mark.data["error"] for mark in self.marks if mark.data.get("error")), None)

    @property
    def was_cut(self) -> bool:
        return self.at(Kind.CANCEL) is not None

    def waits(self, speech_end_ms: float, audible_ms: float, uplink_ms: float = 0) -> list[Wait]:
        """Follow this reply forwards. Each boundary is clamped between the one before and first audio."""
        waits = []
        position = speech_end_ms

        def advance(stage: str, to_ms: float) -> None:
            nonlocal position
            start, position = position, round(min(max(to_ms, position), audible_ms), 2)
            waits.append(Wait(stage=stage, start_ms=start, end_ms=position))

        if uplink_ms:
            advance("playout", speech_end_ms + uplink_ms)
        for stage, start_ms, end_ms in self._boundaries():
            if end_ms is not None:
                advance("other" if start_ms is None else stage, end_ms)
        sound_ms, silence_ms = self.at(Kind.SOUND_START), self.get(Kind.AUDIBLE, "silence_ms")
        if sound_ms is not None and silence_ms is not None:
            advance("silence", sound_ms + silence_ms)
        if self.get(Kind.AUDIBLE, "impaired"):
            advance("playout", audible_ms)
        advance("other", audible_ms)
        return waits

    def _boundaries(self) -> Iterator[tuple[str, float | None, float | None]]:
        """Each stage, the boundary that must have been seen for it to have a start, and its end."""
        at = self.at
        yield "vad", 0.0, at(Kind.SILENCE)
        if at(Kind.MODEL_START) is not None:
            ready_ms = at(Kind.MODEL_AUDIO)
            yield "turn", at(Kind.SILENCE), at(Kind.MODEL_START)
            yield from self._tool_calls("model", ready_ms)
            yield "model", 0.0, ready_ms
        else:
            asked_ms, spoken_ms = at(Kind.LLM_START), at(Kind.TTS_START)
            text_ms = self.latest(Kind.LLM_TEXT, spoken_ms)
            if text_ms is None and asked_ms is not None and at(Kind.LLM_END) is not None:
                # A filler sounded, and the LLM had no part in it.
                text_ms = min(at(Kind.LLM_END) or _NEVER, spoken_ms or _NEVER)
            ready_ms = self.latest(Kind.TTS_AUDIO, at(Kind.SOUND_START)) or at(Kind.TTS_AUDIO)
            yield "stt", at(Kind.SILENCE), at(Kind.STT_END)
            yield "turn", at(Kind.STT_END), asked_ms
            yield from self._tool_calls("llm", spoken_ms)
            yield "llm", asked_ms, text_ms
            yield "chunk", text_ms, spoken_ms
            yield "tts", spoken_ms, at(Kind.TTS_END) if ready_ms is None else ready_ms
            yield "turn", ready_ms, at(Kind.RELEASE)
        yield "playout", ready_ms, at(Kind.SOUND_START)

    def _tool_calls(self, asker: str, by_ms: float | None) -> Iterator[tuple[str, float, float]]:
        """Those that the first audio had to wait for."""
        for start, end in zip(self.every(Kind.TOOL_START), self.every(Kind.TOOL_END), strict=False):
            if by_ms is not None and end.at_ms <= by_ms:
                yield asker, 0.0, start.at_ms
                yield "tool", 0.0, end.at_ms


def time_per_token(first_to_last_ms: float | None, chunks: int, tokens: int) -> float | None:
    """Unknown from one chunk, however many tokens it held."""
    if first_to_last_ms is None or chunks < 2 or tokens < 2:
        return None
    return round(first_to_last_ms / (tokens - 1), 2)


def group_attempts(marks: Iterable[Mark]) -> list[Attempt]:
    grouped: dict[int, list[Mark]] = {}
    for mark in sorted(marks, key=lambda mark: mark.at_ms):
        if mark.attempt is not None:
            grouped.setdefault(mark.attempt, []).append(mark)
    return [Attempt(number, own) for number, own in grouped.items()]


def stage_totals(waits: Iterable[Wait]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for wait in waits:
        totals[wait.stage] = totals.get(wait.stage, 0.0) + wait.end_ms - wait.start_ms
    return {stage: round(totals[stage], 2) for stage in STAGES if stage in totals}
