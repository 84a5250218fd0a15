"""`probe llm`'s figures from a stream whose every read has a set time."""

from contextlib import asynccontextmanager
from json import dumps
from types import SimpleNamespace

import pytest

from tests.support.servers import FINISH, delta, usage
from turnscope.core.dialogue import Request
from turnscope.net import exchange
from turnscope.probes.llm import LlmProber
from turnscope.probes.prober import ProbeAttempt
from turnscope.probes.prompts import Prompt
from turnscope.probes.targets import Target


@pytest.fixture
def figures(monkeypatch):
    async def of(*events):
        now, waiting = SimpleNamespace(s=0), list(events)

        async def read():
            if not waiting:
                return b""
            at_ms, event = waiting.pop(0)
            now.s = at_ms / 1000
            return f"data: {dumps(event)}\n\n".encode()

        @asynccontextmanager
        async def post(_post, own):
            yield exchange.Body(prober.server, "text/event-stream", read, own)

        monkeypatch.setattr(exchange, "time", SimpleNamespace(perf_counter=lambda: now.s))
        prober = LlmProber(Target(model="m", base_url="http://127.0.0.1:1/v1"), True)
        monkeypatch.setattr(prober.server, "post", post)
        attempt = ProbeAttempt(Request("a" * 32), 0)
        await prober.ask(Prompt("hello", []), attempt)
        await prober.server.close()
        return SimpleNamespace(**attempt.figures)

    return of


async def test_each_figure_is_the_time_of_its_own_chunk(figures):
    later = [(at_ms, delta(content=" a b c d")) for at_ms in range(600, 1001, 100)]
    found = await figures(
        (20, delta(role="assistant")), (500, delta(content="One")), *later, (1000, FINISH), (1300, usage(21))
    )
    assert (found.ttft_ms, found.first_sentence_ms, found.total_ms, found.tpot_ms) == (500, 1000, 1300, 25)


async def test_reasoning_starts_the_token_clock_but_not_the_text_clock(figures):
    found = await figures(
        (10, delta(reasoning_content="Hm")),
        (300, delta(content="\n")),
        (600, delta(content="Yes.")),
        (600, FINISH),
    )
    assert (found.ttft_ms, found.first_text_ms) == (10, 600)
