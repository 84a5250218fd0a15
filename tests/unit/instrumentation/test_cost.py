"""The price of input that a cache served."""

import pytest

from tests.support.marks import caller, changed, reply
from turnscope.instrumentation.marks.kinds import CallEnd, LlmEnd, ModelEnd, ModelStart
from turnscope.instrumentation.records.attempts import group_attempts
from turnscope.instrumentation.records.cost import turn_usage
from turnscope.instrumentation.records.ledger import rebuild
from turnscope.instrumentation.records.operations import operations_of
from turnscope.net.openai.realtime_events import RealtimeResponse


@pytest.mark.parametrize(("cached_price", "cost"), [(None, 10), (1000, 2.8), (0, 2)])
def test_cached_input_has_its_own_price_and_stays_a_part_of_the_input(cached_price, cost):
    marks = changed(reply(1, 2000), LlmEnd, input_tokens=1000, cached_tokens=800)
    prices = {"price_per_million_input": 10_000, "price_per_million_cached_input": cached_price}
    (record,) = rebuild([caller(0, 2000), *marks, CallEnd(at_ms=20_000)], (), {"llm": prices})
    assert (record.usage.amounts["llm.input_tokens"], record.usage.amounts["llm.cached_tokens"]) == (
        1000,
        800,
    )
    assert record.usage.cost == pytest.approx(cost)


def test_a_realtime_models_cached_text_and_audio_are_priced_apart():
    details = {"audio_tokens": 700, "cached_tokens": 600, "cached_tokens_details": {"audio_tokens": 500}}
    counts = RealtimeResponse(usage={"input_tokens": 1000, "input_token_details": details}).tokens
    marks = [ModelStart(at_ms=0, attempt=1), ModelEnd(at_ms=1, attempt=1, status="ok", **counts)]
    (attempt,) = group_attempts(marks)
    prices = {"input": 4, "cached_input": 1, "audio_input": 30, "cached_audio_input": 2}
    settings = {"realtime": {f"price_per_million_{name}": each * 1e6 for name, each in prices.items()}}
    assert (
        turn_usage(operations_of(attempt, True, 1), (), settings).cost == 200 * 4 + 100 + 200 * 30 + 500 * 2
    )
