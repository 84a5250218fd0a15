"""An attempt's whole pieces of work, each with the service's own timings and what it used."""

from collections.abc import Iterator
from dataclasses import dataclass

from turnscope.core.failure import Failure
from turnscope.instrumentation.marks.kinds import (
    Connected,
    FallbackStart,
    LlmEnd,
    LlmStart,
    LlmToken,
    Mark,
    ModelAudio,
    ModelEnd,
    ModelStart,
    OperationEnd,
    Release,
    Silence,
    SttEnd,
    ToolEnd,
    ToolStart,
    TtsAudio,
    TtsStart,
)
from turnscope.instrumentation.records.attempts import (
    Attempt,
    OperationMarks,
    Timings,
    gap_ms,
    time_per_token,
)
from turnscope.instrumentation.records.turn_record import Operation

# For a request that ended before its service had counted it.
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class _Leg:
    """One provider's part in an operation. An operation whose fallback took over has two."""

    operation: OperationMarks
    start_ms: float
    end_ms: float
    # The failure that ended the primary's leg.
    handover: FallbackStart | None = None
    by_fallback: bool = False

    @property
    def end(self) -> OperationEnd | None:
        return None if self.handover else self.operation.end

    @property
    def failure(self) -> Failure | None:
        last = self.handover or self.end
        return last.failure if last else None

    @property
    def text(self) -> str | None:
        said = self.end.text if self.end else None
        return self.operation.start.text if said is None else said


def operations_of(attempt: Attempt, used: bool, now_ms: float) -> list[Operation]:
    """An attempt's operations.

    Work that has no end mark, as in a killed run, counts as cancelled at `now_ms`.
    """
    release_ms = attempt.at(Release)
    return [
        Operation(
            service=leg.operation.start.service,
            attempt=attempt.number,
            piece=leg.operation.piece,
            start_ms=leg.start_ms,
            end_ms=max(leg.end_ms, leg.start_ms),
            status="failed" if leg.handover else leg.end.status if leg.end else "cancelled",
            used=used and not leg.handover,
            speculative=attempt.speculative and (release_ms is None or leg.start_ms < release_ms),
            fallback=leg.by_fallback,
            provider=leg.operation.start.provider,
            model=leg.operation.start.model,
            error=leg.failure.message if leg.failure else None,
            error_kind=leg.failure.kind if leg.failure else None,
            blame=leg.failure.party if leg.failure else None,
            text=leg.text,
            arguments=leg.operation.start.arguments if isinstance(leg.operation.start, ToolStart) else None,
            result=leg.end.result if isinstance(leg.end, ToolEnd) else None,
            timings={} if leg.handover else _timings(leg, attempt) | _connecting(leg, attempt),
            usage=_usage(leg),
        )
        for leg in _legs(attempt, now_ms)
    ]


def _legs(attempt: Attempt, now_ms: float) -> Iterator[_Leg]:
    handovers = {(mark.service, mark.chunk): mark for mark in attempt.every(FallbackStart)}
    for operation in attempt.operations:
        start, end_ms = operation.start, operation.end.at_ms if operation.end else now_ms
        if handover := handovers.get((start.service, operation.piece)):
            yield _Leg(operation, start.at_ms, handover.at_ms, handover, start.fallback)
            yield _Leg(operation, handover.at_ms, end_ms, by_fallback=True)
        else:
            yield _Leg(operation, start.at_ms, end_ms, by_fallback=start.fallback)


def _connecting(leg: _Leg, attempt: Attempt) -> Timings:
    own = (leg.operation.start.service, leg.operation.piece)
    took = [one.took_ms for one in attempt.every(Connected) if (one.service, one.chunk) == own]
    return {"connect_ms": took[-1]} if took else {}


def _timings(leg: _Leg, attempt: Attempt) -> Timings:
    start, end = leg.operation.start, leg.end

    def first_ms(kind: type[Mark]) -> float | None:
        return next(
            (one.at_ms for one in attempt.every(kind) if leg.start_ms <= one.at_ms <= leg.end_ms), None
        )

    if isinstance(start, Silence):
        return {"final_ms": gap_ms(leg.start_ms, leg.end_ms) if end and end.status == "ok" else None}
    if isinstance(start, TtsStart):
        own = (mark.at_ms for mark in attempt.every(TtsAudio) if mark.chunk == leg.operation.piece)
        return {"ttfb_ms": gap_ms(leg.start_ms, next((ms for ms in own if ms >= leg.start_ms), None))}
    if isinstance(start, ModelStart):
        return {"ttfb_ms": gap_ms(leg.start_ms, first_ms(ModelAudio))}
    if not isinstance(start, LlmStart):
        return {}
    counts = end if isinstance(end, LlmEnd) else LlmEnd(at_ms=leg.end_ms)
    chunks, counted = counts.chunks, counts.output_tokens
    return {
        "ttft_ms": gap_ms(leg.start_ms, first_ms(LlmToken)),
        "tpot_ms": time_per_token(
            gap_ms(first_ms(LlmToken), counts.last_token_ms),
            chunks,
            (counted or chunks) - counts.unseen_tokens,
        ),
        "input_tokens": counts.input_tokens,
        "output_tokens": (chunks or None) if counted is None else counted,
        "tokens_estimated": counted is None and chunks > 0,
    }


def _usage(leg: _Leg) -> dict[str, float]:
    """What the leg is billed for. A failed request costs nothing, but audio that was streamed was sent."""
    start, last = leg.operation.start, leg.handover or leg.end
    if isinstance(last, SttEnd | FallbackStart) and last.streamed_s is not None:
        return {"streamed_s": last.streamed_s}
    if leg.handover or (leg.end and leg.end.status == "failed"):
        return {}
    if isinstance(last, SttEnd) and last.audio_s is not None:
        return {"audio_s": last.audio_s}
    if isinstance(start, TtsStart) and leg.text:
        return {"characters": len(start.spoken or leg.text.strip())}
    if isinstance(last, ModelEnd):
        tokens = {"input_tokens", "output_tokens", "audio_input_tokens", "audio_output_tokens"}
        return last.model_dump(include=tokens | {"cached_tokens", "audio_cached_tokens"}, exclude_none=True)
    if not isinstance(start, LlmStart):
        return {}
    counts = last if isinstance(last, LlmEnd) else LlmEnd(at_ms=leg.end_ms)
    amounts = {
        "input_tokens": counts.input_tokens or round((start.characters or 0) / _CHARACTERS_PER_TOKEN),
        "cached_tokens": counts.cached_tokens or 0,
        "output_tokens": counts.output_tokens or counts.chunks,
    }
    return {name: amount for name, amount in amounts.items() if amount}
