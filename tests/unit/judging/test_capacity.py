"""Judging the levels of a load run."""

import pytest

from tests.support.marks import changed, marks_of, records
from turnscope.experiments.load.host import read_gpu_lines
from turnscope.instrumentation.marks.kinds import LlmEnd
from turnscope.instrumentation.stats.health import Health
from turnscope.judging.budgets import parse_budgets
from turnscope.judging.capacity import judge_capacity
from turnscope.results.load import LoadCall


def capacity(levels, budgets=("latency.p95=900",), saturated=()):
    turns = [
        record.model_copy(update={"calls": level})
        for level, delays in levels.items()
        for record in records(*marks_of(*[delays] * 4))
    ]
    calls = [LoadCall(call=level, calls=level, worker="w", status="complete") for level in levels]
    health = {level: Health(valid=level not in saturated) for level in levels}
    found = judge_capacity(turns, calls, [], health, parse_budgets({}, budgets), "en")
    return found.most_calls, found.gives_way, [level.result for level in found.levels]


def test_capacity_is_the_last_level_before_one_misses_and_the_first_stage_to_grow_is_named():
    levels = {1: {}, 4: {"tts": 180}, 16: {"tts": 200, "llm": 900}, 32: {}}
    assert capacity(levels) == (4, "tts", ["holds", "holds", "slow", "holds"])
    assert capacity({1: {}, 4: None}) == (1, "llm", ["holds", "fails"])
    assert capacity({1: {}, 4: {"llm": 400}, 8: {"llm": 430}}, budgets=()) == (
        4,
        "llm",
        ["holds", "holds", "slow"],
    )


def test_a_saturated_harness_is_not_blamed_on_the_agent():
    assert capacity({1: {}, 4: {"vad": 900}}, saturated=[4]) == (1, None, ["holds", "saturated"])


@pytest.mark.parametrize(("error", "result"), [("llm failed: no", "fails"), ("llm timed out", "saturated")])
def test_a_saturated_harness_excuses_a_missed_deadline_but_not_a_refusal(error, result):
    marks = changed(marks_of({}, None, {}), LlmEnd, error=error)
    turns = [one.model_copy(update={"calls": 1}) for one in records(*marks)]
    calls = [LoadCall(call=1, calls=1, worker="w", status="complete")]
    assert judge_capacity(turns, calls, [], {1: Health(valid=False)}, [], "en").levels[0].result == result


def test_gpu_figures_are_read_from_what_nvidia_smi_prints():
    assert read_gpu_lines(["35, 1000", "80, 24", "[N/A], [N/A]"]) == {
        "gpu_percent": 80,
        "gpu_memory_mb": 1073.7,
    }


def test_with_no_budget_a_level_whose_turns_fail_never_holds():
    turns = [one.model_copy(update={"calls": 1}) for one in records(*marks_of({}, None, {}))]
    calls = [LoadCall(call=1, calls=1, worker="w", status="complete")]
    found = judge_capacity(turns, calls, [], {}, [], "en")
    assert (found.most_calls, found.levels[0].result) == (None, "fails")
