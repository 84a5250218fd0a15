"""Where a watched call's traces and metrics go."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from turnscope.core.errors import InputError
from turnscope.core.notices import notify
from turnscope.instrumentation.telemetry.export import Collector, open_collectors
from turnscope.instrumentation.telemetry.outlets import open_metrics
from turnscope.instrumentation.telemetry.spans import Trace

if TYPE_CHECKING:
    from turnscope.instrumentation.telemetry.metrics import TurnMetrics


def _send_to_bot(connection: Connection, traces: Sequence[Trace]) -> bool:
    """Sends traces back to the tap, which gives them to the bot's own tracer provider."""
    for trace in traces:
        connection.send_bytes(json.dumps(asdict(trace)).encode())
    return True


def collectors_for_call(
    otlp: str | None, zipkin: str | None, bots_tracer: Connection | None
) -> list[Collector]:
    """Those that are named, or else the bot's tracer provider, or else where the OTEL_* variables say."""
    if bots_tracer and not (otlp or zipkin):
        return [Collector(partial(_send_to_bot, bots_tracer))]
    try:
        return open_collectors(otlp, zipkin)
    except InputError as error:
        print(f"Turnscope will send no traces. {error}", file=sys.stderr)
        return []


@cache
def metrics_for_observers(otlp: str | None) -> "TurnMetrics | None":
    """One for all the calls in a bot's process, so that its counts add up."""
    try:
        return open_metrics("watch", otlp, None, notify)
    except InputError as error:
        print(f"Turnscope will give no metrics. {error}", file=sys.stderr)
        return None
