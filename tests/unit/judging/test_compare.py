"""Comparing two runs, on lists of marks."""

import random
from pathlib import Path

import pytest

from tests.support.marks import marks_of, records
from turnscope.config.loading import load_settings
from turnscope.instrumentation.records.turn_record import BargeIn
from turnscope.instrumentation.stats.health import Health
from turnscope.judging.compare import compare
from turnscope.judging.samples import ComparedRun, turn_groups
from turnscope.results.manifest import Manifest
from turnscope.views.comparison import comparison_document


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


QUIET = {"reference_ms": 0.3, "others_cores": 0, "cores": 2}
BUSY, SLOW = QUIET | {"others_cores": 1}, QUIET | {"reference_ms": 0.4}
LATE = Health(valid=False, reasons=["audio was late"], frame_age_p99_ms=90)


def side(turns, machine=None, health=None, preset="local", **fields):
    settings = load_settings(preset).model_dump(mode="json")
    manifest = Manifest(command="replay", machine=machine, settings=settings)
    own = [record.model_copy(update=fields) for record in records(*marks_of(*turns))]
    return ComparedRun(Path(), manifest, "latency", True, turn_groups(own), health=health)


@pytest.mark.parametrize(
    ("change", "a", "b", "preset", "verdict"),
    [
        ({"llm": 330}, QUIET, QUIET, "local", "regression"),
        ({"llm": 330}, QUIET, BUSY, "local", "inconclusive"),
        ({"llm": 330}, QUIET, SLOW, "local", "inconclusive"),
        ({"llm": 130}, BUSY, QUIET, "local", "inconclusive"),
        ({"llm": 130}, QUIET, BUSY, "local", "improvement"),
        ({"llm": 330}, BUSY, QUIET, "local", "regression"),
        ({}, QUIET, BUSY, "local", "no change"),
        # More than it could explain, a timer, a simulated delay, and a run that recorded no speed.
        ({"llm": 2000}, QUIET, SLOW, "local", "regression"),
        ({"vad": 310}, QUIET, BUSY, "local", "regression"),
        ({"llm": 330}, QUIET, BUSY, "sim", "regression"),
        ({"llm": 330}, None, BUSY, "local", "regression"),
    ],
)
def test_the_machine_excuses_only_what_it_could_have_done(change, a, b, preset, verdict):
    result = compare(side([{}] * 12, a, preset=preset), side([change] * 12, b, preset=preset))
    assert (result.verdict, result.regression) == (verdict, verdict == "regression")
    assert (result.reason is not None, result.stage is not None) == (
        verdict == "inconclusive",
        result.regression,
    )


@pytest.mark.parametrize(("llm_ms", "verdict"), [(300, "inconclusive"), (500, "regression")])
def test_late_audio_excuses_as_much_as_it_was_late(llm_ms, verdict):
    before, after = side([{}] * 12, QUIET, preset="sim"), side([{"llm": llm_ms}] * 12, QUIET, LATE, "sim")
    assert compare(before, after).verdict == verdict


def test_being_quicker_by_cutting_callers_off_or_stopping_later_is_a_regression():
    result = compare(side([{"turn": 300}] * 12), side([{}] * 12, early_replies=1))
    assert (result.verdict, result.stage, result.deciding.verdict) == ("regression", "turn", "cuts off more")
    stops = (side([{}] * 12, barge_in=BargeIn(onset_ms=0, stop_ms=ms)) for ms in (120, 400))
    assert compare(*stops).stage == "barge_in"


def test_no_stage_is_blamed_unless_it_clearly_moved():
    result = compared(
        [{}] * 12, [{"llm": 730, "stt": 10}, {"llm": 10, "stt": 450}, {"llm": 100, "tts": 300}] * 4
    )
    assert (result.regression, result.stage) == (True, None)


def test_the_reason_for_not_pairing_is_the_true_one():
    def reason(a, b):
        return compare(a, b).groups[0].not_paired_because

    same = [{}] * 6
    assert reason(side(same), side(same)) is None
    assert "not played from files" in reason(side(same), side(same, source=None))
    assert "length or their words" in reason(side(same), side(same, reference="other words"))
    assert reason(side(same), side(same, source="x.wav")) == "the inputs differ"
    assert "answered on both sides" in reason(side([{}, None] * 3), side([None, {}] * 3))


def test_stalls_that_fall_in_a_different_stage_each_time_are_still_the_machines():
    stalls = [{"stt": 1150}, {"llm": 1230}, {"tts": 1080}, {"chunk": 1060}, *[{"llm": 330}] * 6]
    assert compare(side([{}] * 10, QUIET), side(stalls, BUSY)).verdict == "inconclusive"


def test_a_bot_heard_from_outside_has_no_stage_to_blame():
    a, b = (side([{"llm": ms}] * 12, stages={"other": ms}) for ms in (200, 600))
    result = compare(a, b)
    assert (result.regression, result.stage) == (True, None)
    assert comparison_document(result, Path()).verdict.startswith("Regression: latency changed by +400")
