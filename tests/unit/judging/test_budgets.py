"""Budgets, on lists of marks."""

import pytest

from tests.support.marks import marks_of, records, request_id
from turnscope.core.errors import InputError
from turnscope.judging.budgets import check_turns, parse_budgets
from turnscope.views.budgets import miss_sentence


def verdict(budget, *turns):
    return check_turns(parse_budgets({}, [budget]), records(*marks_of(*turns)))[0]


@pytest.mark.parametrize(
    ("budget", "value", "stage"),
    [
        ("latency.p50=750", 750, None),
        ("latency.max=1000", 1470, "tts"),
        ("latency_ms.mean=900ms", 990, "tts"),
        ("tts.p95=700", 728, "tts"),
        ("llm.ttft_ms.p50=229", 230, "llm"),
        ("llm.ttft.p50=230", 230, None),
        ("wer=49%", 0.5, "stt"),
        ("early_replies=0", 0, None),
        ("failures=0", 0, None),
    ],
)
def test_a_budget_is_checked_and_a_miss_names_its_stage(budget, value, stage):
    found = verdict(budget, {}, {"tts": 800}, {})
    assert (found.value, found.met, found.stage) == (value, stage is None, stage)
    assert stage != "tts" or found.worst_request_id == request_id(2)


@pytest.mark.parametrize(
    "budget", ["latency.p95=800", "latency.mean=800", "llm.p95=300", "llm.ttft.max=300", "failures=10%"]
)
def test_a_turn_that_fails_cannot_improve_a_result(budget):
    assert verdict(budget, {}, {}, {}).met
    missed = verdict(budget, {}, None, {})
    assert (missed.met, missed.stage, missed.worst) == (False, "llm", "turn 2")


def test_what_was_not_measured_cannot_meet_a_budget():
    assert not verdict("barge_in.p95=200", {}).met


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("latncy.p95=1", "Did you mean latency.p95"),
        ("ttft.p50=1", "Did you mean llm.ttft.p50"),
        ("latency=1", r"\.p50"),
        ("failures=5", "5%"),
        ("llm.p50=nan", "a number"),
        ("llm.p50", "no limit"),
    ],
)
def test_a_bad_budget_says_what_to_write(flag, message):
    with pytest.raises(InputError, match=message):
        parse_budgets({}, [flag])


def test_a_share_of_some_turns_is_shown_as_a_share():
    missed = verdict("plain_turns.failures=10%", {}, None, {}, {})
    assert miss_sentence(missed).startswith("plain_turns.failures is 25.0%, over its 10.0%.")
