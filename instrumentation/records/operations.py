"""An attempt's whole pieces of work, each with the service's own timings and what it used."""

from collections.abc import Iterator
from dataclasses import dataclass

from turnscope.instrumentation.marks.kinds import Kind, Mark, first
from turnscope.instrumentation.records.attempts import Attempt, Timings, gap_ms, time_per_token
from turnscope.instrumentation.records.turn_record import Operation

_MODEL_TOKENS = ("input_tokens", "output_tokens", "audio_input_tokens", "audio_output_tokens")
# For a request that ended before its service had counted it.
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class _OperationMarks:
    service: str
    piece: int
    # The mark that opened the piece, which has its input.
    opening: Mark
    start: Mark
    end: Mark


def operations_of(attempt: Attempt, used: bool, now_ms: float) -> list[Operation]:
    release_ms = attempt.at(Kind.RELEASE)
    operations = []
    for work in _work(attempt, now_ms):
        start, end = work.start, work.end
        replaced = end.kind is Kind.FALLBACK
        undecided = release_ms is None or start.at_ms < release_ms
        operations.append(
            Operation(
                service=work.service,
                attempt=attempt.number,
                piece=work.piece,
                start_ms=start.at_ms,
                end_ms=max(end.at_ms, start.at_ms),
                status="failed" if replaced else end.data.get("status", "cancelled"),
                used=used and not replaced,
                speculative=undecided and bool(attempt.get(Kind.SILENCE, "speculative")),
                fallback=start.kind is Kind.FALLBACK or bool(start.data.get("fallback")),
                error=end.data.get("cause" if replaced else "error"),
                text=end.data.get("text", work.opening.data.get("text")),
                timings={} if replaced else _timings(work, attempt),
                usage=_usage(work),
            )
        )
    return operations


def _work(attempt: Attempt, now_ms: float) -> Iterator[_OperationMarks]:
    """Work that has no end mark, as in a killed run, counts as cancelled at `now_ms`."""
    handovers = {
        (mark.data["service"], mark.data.get("chunk", 0)): mark for mark in attempt.every(Kind.FALLBACK)
    }
    for service, start_kind, end_kind in attempt.operation_kinds:
        ends = attempt.every(end_kind)
        for piece, start in enumerate(attempt.every(start_kind)):
            end = ends[piece] if piece < len(ends) else Mark(now_ms, end_kind)
            if handover := handovers.get((service, piece)):
                yield _OperationMarks(service, piece, start, start, handover)
            yield _OperationMarks(service, piece, start, handover or start, end)


def _timings(work: _OperationMarks, attempt: Attempt) -> Timings:
    start_ms, data = work.start.at_ms, work.end.data

    def first_ms(kind: Kind) -> float | None:
        found = first((mark for mark in attempt.marks if start_ms <= mark.at_ms <= work.end.at_ms), kind)
        return found.at_ms if found else None

    if work.service == "stt":
        return {"final_ms": gap_ms(start_ms, work.end.at_ms) if data.get("status") == "ok" else None}
    if work.service == "tts":
        own = (mark for mark in attempt.every(Kind.TTS_AUDIO) if mark.data.get("chunk", 0) == work.piece)
        return {
            "ttfb_ms": gap_ms(start_ms, next((mark.at_ms for mark in own if mark.at_ms >= start_ms), None))
        }
    if work.service == "model":
        return {"ttfb_ms": gap_ms(start_ms, first_ms(Kind.MODEL_AUDIO))}
    if work.service != "llm":
        return {}
    chunks, counted = data.get("chunks") or None, data.get("output_tokens")
    return {
        "ttft_ms": gap_ms(start_ms, first_ms(Kind.LLM_TOKEN)),
        "tpot_ms": time_per_token(
            gap_ms(first_ms(Kind.LLM_TOKEN), data.get("last_token_ms")),
            chunks or 0,
            (counted or chunks or 0) - data.get("unseen_tokens", 0),
        ),
        "input_tokens": data.get("input_tokens"),
        "output_tokens": chunks if counted is None else counted,
        "tokens_estimated": counted is None and chunks is not None,
    }


def _usage(work: _OperationMarks) -> dict[str, float]:
    """A request that failed is taken to cost nothing, but audio that was streamed has been sent."""
    data, opening = work.end.data, work.opening.data
    if data.get("streamed_s") is not None:
        return {"streamed_s": data["streamed_s"]}
    if work.end.kind is Kind.FALLBACK or data.get("status") == "failed":
        return {}
    if work.service == "stt" and data.get("audio_s") is not None:
        return {"audio_s": data["audio_s"]}
    if work.service == "tts" and (text := data.get("text", opening.get("text"))):
        return {"characters": len(text.strip())}
    if work.service == "model":
        return {name: data[name] for name in _MODEL_TOKENS if data.get(name) is not None}
    if work.service != "llm":
        return {}
    guessed = round(opening["characters"] / _CHARACTERS_PER_TOKEN) if "characters" in opening else None
    amounts = {
        "input_tokens": data.get("input_tokens") or guessed,
        "output_tokens": data.get("output_tokens") or data.get("chunks"),
    }
    return {name: amount for name, amount in amounts.items() if amount}
