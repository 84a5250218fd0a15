"""Addresses in Jaeger's pages."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from turnscope.instrumentation.telemetry import names

# Jaeger's own limit on a search.
_MOST_TRACES = 1500


def trace_link(ui: str, request_id: str) -> str:
    return f"{ui.rstrip('/')}/trace/{request_id}"


@dataclass(frozen=True)
class CallSearch:
    """Searches among one call's turns. Each gives the call's own time, or Jaeger would look back an hour."""

    ui: str
    resource: Mapping[str, Any]
    conversation_id: str
    epoch_ns: int
    length_ms: float

    def every_turn(self) -> str:
        return self._link({})

    def slower_than(self, ms: float) -> str:
        """The timed turns, by the `response` span: the root's length takes in all that both sides said."""
        return self._link({names.STANDING: "timed"}, operation=names.RESPONSE, minDuration=f"{ms:g}ms")

    def _link(self, tags: Mapping[str, str], **more: str) -> str:
        start_us = self.epoch_ns // 1000
        query = {
            "service": self.resource.get("service.name", names.SERVICE),
            "tags": json.dumps({names.CONVERSATION_ID: self.conversation_id, **tags}, separators=(",", ":")),
            "lookback": "custom",
            "start": start_us - 60_000_000,
            "end": start_us + round(self.length_ms * 1000) + 60_000_000,
            "limit": _MOST_TRACES,
        }
        return f"{self.ui.rstrip('/')}/search?{urlencode(query | more, quote_via=quote)}"
