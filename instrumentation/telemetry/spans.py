"""A turn record as one OTLP JSON trace. Parents and times are explicit, never ambient."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from turnscope.instrumentation.records.turn_record import LIMITS_MS, BargeIn, Operation, TurnRecord
from turnscope.instrumentation.telemetry import names

Json = dict[str, Any]
Trace = Json

_INTERNAL, CLIENT = 1, 3
_STATUS_ERROR = 2
_TURN_FIELDS = (
    "turn",
    "previous_request_id",
    "call",
    "calls",
    "outcome",
    "standing",
    "left_out",
    "edges",
    "latency_ms",
    "answer_ms",
    "early_replies",
    "talked_over_ms",
    "underrun_ms",
    "dead_air_ms",
    "closing",
    "framework_latency_ms",
    "decision",
    "decision_setting",
    "note",
)
_TEXT_FIELDS = ("source", "transcript", "reply", "heard_text")


@dataclass(frozen=True)
class TraceContext:
    conversation_id: str
    epoch_ns: int
    # The provider and model of each service, and of each fallback, as `llm.fallback`.
    services: Mapping[str, tuple[str, str | None]] = field(default_factory=dict)
    resource: Mapping[str, Any] = field(default_factory=dict)
    with_text: bool = False
    # Each service's host, where it is known.
    servers: Mapping[str, str | None] = field(default_factory=dict)


def to_otlp(trace: Trace) -> Json:
    return trace


def span_id(request_id: str, key: str) -> str:
    """A span's ID. It is derived, so that a request can name its span in advance."""
    return hashlib.sha256(f"{request_id}/{key}".encode()).hexdigest()[:16]


def operation_key(service: str, attempt: int, piece: int = 0, fallback: bool = False) -> str:
    return f"{service}/{attempt}/{piece}" + ("/fallback" if fallback else "")


def build_trace(record: TurnRecord, context: TraceContext) -> Json:
    trace = TraceBuilder(record.request_id, context, record.simulated)
    extent = [record.speech_start_ms, record.speech_end_ms, record.last_audio_ms, record.first_audio_ms]
    extent += [ms for operation in record.operations for ms in (operation.start_ms, operation.end_ms)]
    extent += [overlap.end_ms for overlap in record.overlaps if overlap.result != "stopped"]
    extent += [decision.end_ms for decision in record.decisions]
    extent += [record.greeting.start_ms if record.greeting else None]
    extent += [ms for one in record.backchannel_replies for ms in (one.start_ms, one.end_ms)]
    known = [ms for ms in extent if ms is not None]
    fields = _TURN_FIELDS + (_TEXT_FIELDS if context.with_text else ())
    attributes = {names.own(name): getattr(record, name) for name in fields}
    attributes[names.own("merged_request_ids")] = ",".join(record.merged_request_ids) or None
    attributes[names.own("doubts")] = " ".join(record.doubts) or None
    attributes[names.own("fallbacks")] = ",".join(one.service for one in record.fallbacks) or None
    if usage := record.usage:
        attributes |= _own({f"usage.{name}": amount for name, amount in usage.amounts.items()})
        attributes |= _own({"cost": usage.cost, "wasted_cost": usage.wasted_cost})
    # Jaeger finds a tag only by its exact value, and a stage shares the root's name.
    attributes[names.own("root")] = True
    if record.standing != "left_out":
        attributes |= _own({f"over_{limit}_ms": record.wait_ms > limit for limit in LIMITS_MS})
    root = trace.add(names.TURN, None, min(known), max(known), attributes, error=record.error)
    if previous := record.previous_request_id:
        link = {"traceId": previous, "spanId": span_id(previous, "0")}
        trace.spans[0]["links"] = [link | {"attributes": _encode(_own({"link": "previous_turn"}))}]
    trace.add(names.CALLER_SPEECH, root, record.speech_start_ms, record.speech_end_ms)
    if record.answer_ms is not None:
        _add_response(trace, root, record, record.speech_end_ms + record.answer_ms)
    asides = [(names.GREETING, record.greeting), (names.FILLER, record.filler)]
    for name, aside in asides + [(names.BACKCHANNEL_REPLY, one) for one in record.backchannel_replies]:
        if aside:
            trace.add(
                name,
                root,
                aside.start_ms,
                aside.end_ms,
                _own({"text": aside.text} if context.with_text else {}),
            )
    for operation in record.operations:
        _add_operation(trace, root, operation)
    for decision in record.decisions:
        verdict = decision.model_dump(exclude={"start_ms", "end_ms", "evidence"})
        verdict |= {f"evidence.{signal}": value for signal, value in decision.evidence.items()}
        trace.add(names.END_OF_TURN, root, decision.start_ms, decision.end_ms, _own(verdict))
    for overlap in record.overlaps:
        if overlap.result != "stopped":
            details = overlap.model_dump(include={"expected", "paused_ms", "result"})
            trace.add(names.OVERLAP, root, overlap.onset_ms, overlap.end_ms, _own(details))
    if record.barge_in:
        _add_barge_in(trace, root, record.barge_in)
    return trace.to_json()


class TraceBuilder:
    def __init__(self, request_id: str, context: TraceContext, simulated: Sequence[str] = ()) -> None:
        self.context = context
        self.spans: list[Json] = []
        self._request_id = request_id
        self._common = {
            names.REQUEST_ID: request_id,
            names.CONVERSATION_ID: context.conversation_id,
            names.own("simulated"): ",".join(simulated) or None,
        }

    def to_json(self) -> Json:
        resource = {"attributes": _encode({"service.name": names.SERVICE, **self.context.resource})}
        scope = {"scope": {"name": names.SERVICE}, "spans": self.spans}
        return {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}

    def add(
        self,
        name: str,
        parent: str | None,
        start_ms: float,
        end_ms: float,
        attributes: Mapping[str, Any] | None = None,
        *,
        error: str | None = None,
        key: str | None = None,
        kind: int = _INTERNAL,
    ) -> str:
        own_id = span_id(self._request_id, key or str(len(self.spans)))
        failure = {names.ERROR_TYPE: "_OTHER"} if error else {}
        span = {
            "traceId": self._request_id,
            "spanId": own_id,
            "name": name,
            "kind": kind,
            "startTimeUnixNano": str(self.context.epoch_ns + round(start_ms * 1e6)),
            "endTimeUnixNano": str(self.context.epoch_ns + round(end_ms * 1e6)),
            "attributes": _encode({**self._common, **(attributes or {}), **failure}),
            "status": {"code": _STATUS_ERROR, "message": error} if error else {},
        }
        self.spans.append(span | ({"parentSpanId": parent} if parent else {}))
        return own_id


def _add_response(trace: TraceBuilder, root: str, record: TurnRecord, answered_ms: float) -> None:
    totals = _own({f"stages.{stage}_ms": ms for stage, ms in record.stages.items()})
    totals[names.STANDING] = record.standing
    response = trace.add(names.RESPONSE, root, record.speech_end_ms, answered_ms, totals)
    drawn = {wait.stage for wait in record.waits if wait.end_ms > wait.start_ms}
    for wait in record.waits:
        # A stage with no wait still gets one span, so that its absence always means "not seen".
        if wait.end_ms > wait.start_ms or wait.stage not in drawn:
            drawn.add(wait.stage)
            trace.add(wait.stage, response, wait.start_ms, wait.end_ms, _own({"stage": wait.stage}))


def _add_operation(trace: TraceBuilder, root: str, operation: Operation) -> None:
    name = names.OPERATIONS[operation.service]
    attributes = _own(operation.model_dump(include={"attempt", "status", "used", "speculative", "fallback"}))
    attributes[names.own("cancelled")] = operation.status == "cancelled"
    for timing, value in operation.timings.items():
        attributes[names.USAGE.get(timing) or names.own(f"{operation.service}.{timing}")] = value
    if trace.context.with_text:
        attributes[names.own("text")] = operation.text
        attributes |= {names.TOOL_ARGUMENTS: operation.arguments, names.TOOL_RESULT: operation.result}
    kind = _INTERNAL
    if operation.service == "tool":
        attributes |= {names.OPERATION: name, names.TOOL: operation.text}
        name = f"{name} {operation.text}"
    elif (role := operation.service + (".fallback" if operation.fallback else "")) in trace.context.services:
        provider, model = trace.context.services[role]
        attributes |= {
            names.OPERATION: name,
            names.PROVIDER: names.provider_name(provider),
            names.MODEL: model,
        }
        attributes[names.SERVER] = trace.context.servers.get(role)
        name = f"{name} {model or provider}"
        kind = _INTERNAL if provider in ("local", "sim") else CLIENT
    key = operation_key(operation.service, operation.attempt, operation.piece, operation.fallback)
    trace.add(
        name,
        root,
        operation.start_ms,
        operation.end_ms,
        attributes,
        error=operation.error,
        key=key,
        kind=kind,
    )


def _add_barge_in(trace: TraceBuilder, root: str, barge_in: BargeIn) -> None:
    attributes = _own(barge_in.model_dump(exclude={"onset_ms", "stages"}))
    position = barge_in.onset_ms
    parent = trace.add(names.BARGE_IN, root, position, position + (barge_in.stop_ms or 0), attributes)
    for stage, ms in barge_in.stages.items():
        trace.add(stage, parent, position, position + ms)
        position += ms


def _own(fields: Mapping[str, Any]) -> Json:
    return {names.own(name): value for name, value in fields.items()}


def _encode(attributes: Mapping[str, Any]) -> list[Json]:
    def tagged(value: Any) -> Json:
        if isinstance(value, bool):
            return {"boolValue": value}
        if isinstance(value, int):
            return {"intValue": str(value)}
        return {"doubleValue": value} if isinstance(value, float) else {"stringValue": str(value)}

    return [{"key": key, "value": tagged(value)} for key, value in attributes.items() if value is not None]
