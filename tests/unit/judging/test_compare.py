"""Comparing two runs, on lists of marks."""

import random
from pathlib import Path

from tests.support.marks import marks_of, records
from turnscope.judging.compare import ComparedRun, compare, turn_groups
from turnscope.results.manifest import Manifest


def noisy(seed, count=30, **shifts):
    draws = random.Random(seed)
    return [
        {stage: 300 + shifts.get(stage, 0) + draws.gauss(0, 35) for stage in ("stt", "llm", "tts")}
        for _ in range(count)
    ]


def compared(before, after, margin_ms=20):
    a, b = (
        ComparedRun(
            Path(), Manifest(command="replay"), "latency", True, turn_groups(records(*marks_of(*own)))
        )
        for own in (before, after)
    )
    return compare(a, b, margin_ms)


def test_compare_finds_a_shift_names_its_stage_and_seldom_cries_wolf():
    assert sum(compared(noisy(seed), noisy(-seed - 1000)).regression for seed in range(1, 21)) <= 2
    assert sum(compared(noisy(seed), noisy(seed + 1000, tts=60)).stage == "tts" for seed in range(20)) >= 18


def test_pairing_sees_through_inputs_that_differ_widely():
    turns = [{"stt": 100 * number} for number in range(12)]
    (group,) = compared(turns, [turn | {"llm": 260} for turn in turns]).groups
    assert (group.paired, group.stage, group.changes["latency"].difference.low) == (True, "llm", 30)


def test_what_is_no_regression():
    same = [{}] * 12
    assert not compared(same, [{"llm": 260}] * 12, margin_ms=40).regression
    assert not compared(same, [{"llm": 330, "stt": 50}] * 12).regression
    assert compared(same, [{"llm": 30}] * 12).groups[0].verdict == "faster"
    few = compared(same[:2], [{"llm": 900}] * 2)
    assert (few.regression, few.too_few) == (False, True)


def test_failing_the_slow_turns_is_a_regression():
    result = compared([{}, {"llm": 900}] * 6, [{}, None] * 6)
    assert (result.regression, result.stage) == (True, "llm")
