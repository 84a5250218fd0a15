"""Asking Jaeger what it holds."""

from contextlib import suppress

import httpx2

from turnscope.net.network import proxy_for, trusted_certificates

_TIMEOUT_S = 5


class Query:
    def __init__(self, ui: str) -> None:
        self._ui = ui.rstrip("/")
        self._answers = True
        self._client = httpx2.Client(
            timeout=_TIMEOUT_S, proxy=proxy_for(ui), verify=trusted_certificates(), trust_env=False
        )

    def __enter__(self) -> "Query":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def spans_of(self, trace_id: str) -> int:
        """How many of that trace's it holds. A Jaeger that cannot be reached is not asked again."""
        if self._answers:
            try:
                reply = self._client.get(f"{self._ui}/api/traces/{trace_id}")
                with suppress(ValueError, LookupError, TypeError):
                    return len(reply.json()["data"][0]["spans"])
            except (httpx2.HTTPError, httpx2.InvalidURL):
                self._answers = False
        return 0
