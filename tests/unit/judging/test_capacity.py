"""Judging the levels of a load run."""

from pathlib import Path

import pytest

from tests.support.marks import changed, marks_of, records
from turnscope.core.failure import Failure
from turnscope.experiments.load.host import read_gpu_lines
from turnscope.instrumentation.marks.kinds import LlmEnd
from turnscope.instrumentation.stats.health import Health
from turnscope.judging.budgets import parse_budgets
from turnscope.judging.capacity import judge_capacity
from turnscope.results.call_set import Call, CallSet
from turnscope.results.load import LoadCall, LoadManifest
from turnscope.results.reader import Run


def judged(levels, budgets=(), saturated=()):
    """`levels` has the marks of each."""
    health = {level: Health(valid=level not in saturated) for level in levels}
    manifest = LoadManifest(command="load", levels=list(levels), workers=1, health_by_level=health)
    calls = []
    for level, marks in levels.items():
        line = LoadCall(call=level, calls=level, worker="w", status="complete")
        calls.append(
            Call(
                level,
                "",
                Run(Path(), manifest.for_call(line), records(*marks)),
                Path(),
                {"level": level},
                line,
            )
        )
    return judge_capacity(CallSet(Path(), manifest, calls), parse_budgets({}, budgets))


def capacity(levels, budgets=("latency.p95=900",), saturated=()):
    found = judged({level: marks_of(*[delays] * 4) for level, delays in levels.items()}, budgets, saturated)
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


@pytest.mark.parametrize(("kind", "result"), [("refused", "fails"), ("timeout", "saturated")])
def test_a_saturated_harness_excuses_a_missed_deadline_but_not_a_refusal(kind, result):
    marks = changed(marks_of({}, None, {}), LlmEnd, failure=Failure("llm", kind, "no"))
    assert judged({1: marks}, saturated=[1]).levels[0].result == result


def test_gpu_figures_are_read_from_what_nvidia_smi_prints():
    assert read_gpu_lines(["35, 1000", "80, 24", "[N/A], [N/A]"]) == {
        "gpu_percent": 80,
        "gpu_memory_mb": 1073.7,
    }


def test_with_no_budget_a_level_whose_turns_fail_never_holds():
    found = judged({1: marks_of({}, None, {})})
    assert (found.most_calls, found.levels[0].result) == (None, "fails")


def test_a_level_that_loses_too_many_of_some_turns_fails_and_is_not_slow():
    assert judged({1: marks_of({}, None, {})}, ["plain_turns.failures=0"]).levels[0].result == "fails"
