"""A probe's request as one trace."""

from turnscope.instrumentation.records.request_record import KINDS, RequestRecord
from turnscope.instrumentation.telemetry import names
from turnscope.instrumentation.telemetry.spans import Trace, TraceBuilder, TraceContext, operation_key

# The waits from the request's start, in order. Paced audio has none: its figures start at the speech's end.
_WAITS = {"llm": ("ttft_ms", "first_text_ms", "first_sentence_ms"), "tts": ("ttfb_ms", "first_audible_ms")}
_FIELDS = ("target", "attempt", "warmup", "concurrency", "rate", "connection", "connect_ms", "queue_ms")


def build_request_trace(kind: str, record: RequestRecord, context: TraceContext) -> Trace:
    service = "model" if kind == "realtime" else kind
    provider, model = context.services[record.target]
    fields = (*_FIELDS, *KINDS[kind].figures, *(("prompt", "text") if context.with_text else ()))
    attributes = {names.USAGE.get(name) or names.own(name): getattr(record, name) for name in fields}
    attributes |= {names.own(f"server.{name}"): value for name, value in record.server.items()}
    attributes |= {names.OPERATION: names.OPERATIONS[service], names.PROVIDER: provider, names.MODEL: model}
    attributes["http.response.status_code"] = record.status
    attributes[names.SERVER] = context.servers.get(record.target)
    trace, start_ms = TraceBuilder(record.request_id, context), record.start_ms
    waits = [(name, ms) for name in _WAITS.get(kind, ()) if (ms := getattr(record, name)) is not None]
    root = trace.add(
        f"{names.OPERATIONS[service]} {model}",
        None,
        start_ms,
        start_ms + max([record.elapsed_ms, *(ms for _, ms in waits)]),
        attributes,
        failure=trace.failure(record.error, service, record.error_kind),
        key=operation_key(service, 0),
        is_client=True,
    )
    if record.connect_ms is not None:
        begun_ms = start_ms + record.queue_ms
        trace.add(names.CONNECT, root, begun_ms, begun_ms + record.connect_ms)
    for name, ms in waits:
        trace.add(name.removesuffix("_ms"), root, start_ms, start_ms + ms)
    return trace.finish()
