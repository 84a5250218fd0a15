"""Comparing two runs, on lists of marks."""

import random
from dataclasses import replace
from math import comb
from pathlib import Path

import pytest

from tests.support.marks import marks_of, records
from tests.support.runs import run_of
from turnscope.config.loading import load_settings
from turnscope.instrumentation.records.turn_record import BargeIn
from turnscope.instrumentation.stats.health import Health
from turnscope.instrumentation.stats.intervals import fisher_exact_p
from turnscope.judging import samples
from turnscope.judging.compare import compare
from turnscope.views.comparison import comparison_document


def noisy(seed, count=30, **shifts):
    draws = random.Random(seed)
    return [
        {stage: 300 + shifts.get(stage, 0) + draws.gauss(0, 35) for stage in ("stt", "llm", "tts")}
        for _ in range(count)
    ]


def compared(before, after, margin_ms=20):
    a, b = (samples.compared(run_of(records(*marks_of(*own)))) for own in (before, after))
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
    assert compared(same, [{"llm": 30}] * 12).groups[0].finding == "faster"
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
    own = [record.model_copy(update=fields) for record in records(*marks_of(*turns))]
    return samples.compared(run_of(own, machine=machine, settings=settings, health=health))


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
        # A was slowed enough to hide a regression.
        ({}, BUSY, QUIET, "local", "inconclusive"),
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
    assert (result.verdict, result.stage, result.deciding.finding) == ("regression", "turn", "cuts off more")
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
    assert comparison_document(result, Path()).verdict.startswith("Regression: the wait changed by +400")


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([{}] * 6, [{}, None, {}, {}, None, {}], "regression"),
        ([{}] * 30, [*[{}] * 29, None], "regression"),
        # Both lose some, and chance could explain the difference.
        ([None, *[{}] * 11], [None, None, *[{}] * 10], "inconclusive"),
        ([None, *[{}] * 11], [*[{}] * 11, None], "inconclusive"),
        ([None, *[{}] * 11], [None, *[{}] * 11], "no change"),
        ([None, *[{}] * 11], [{}] * 12, "no change"),
        # Being quicker in the rest does not make up for it.
        ([{"llm": 900}] * 6, [None, *[{}] * 5], "regression"),
    ],
)
def test_a_turn_that_only_b_lost_is_never_green(before, after, verdict):
    result = compared(before, after)
    assert (result.verdict, result.status) == (verdict, {"regression": 1, "inconclusive": 3}.get(verdict, 0))


HUNG_UP = {"status": "stopped", "error": "it hung up", "blame": "agent"}


@pytest.mark.parametrize(
    ("a", "b", "verdict", "said"),
    [
        ({}, HUNG_UP, "regression", "ended early in B, against 0 of 1 in A (it hung up)"),
        (HUNG_UP, HUNG_UP, "inconclusive", "the rest of those calls was not measured"),
        ({}, {"status": "stopped"}, "inconclusive", "B is not whole, as it was cut short"),
        ({}, {"status": "running"}, "inconclusive", "B is not whole, as it was cut short"),
        ({}, HUNG_UP | {"blame": "turnscope"}, "inconclusive", "B is not whole"),
        (HUNG_UP, {}, "no change", "No regression"),
    ],
)
def test_a_b_that_ended_early_is_never_green(a, b, verdict, said):
    result = compare(*(samples.compared(run_of(records(*marks_of(*[{}] * 4)), **own)) for own in (a, b)))
    assert (result.verdict, said in comparison_document(result, Path()).verdict) == (verdict, True)


def test_samples_too_scattered_to_rule_out_a_regression_are_inconclusive():
    result = compared(
        [{"llm": ms} for ms in (200, 900, 300, 800)], [{"llm": ms} for ms in (800, 300, 1000, 200)]
    )
    assert (result.verdict, "vary too much" in result.reason) == ("inconclusive", True)


def test_a_stage_that_only_b_has_is_named_and_not_put_down_to_the_machine():
    stages = records(*marks_of({}))[0].stages | {"tool": 2000}
    result = compare(side([{}] * 6, QUIET), side([{}] * 6, QUIET, stages=stages, answer_ms=2750))
    assert (result.verdict, result.stage) == ("regression", "tool")


def test_the_inputs_that_differ_are_named():
    def played(**hashes):
        inputs = [{"path": f"clips/{name}.wav", "sha256": own} for name, own in hashes.items()]
        return samples.compared(run_of(records(*marks_of({})), inputs=inputs))

    result = compare(played(same="1", edited="2", gone="3"), played(same="1", edited="4"))
    assert result.warnings == ["The inputs differ: edited.wav, gone.wav."]


def test_fishers_test_in_logarithms_equals_the_exact_sum():
    for failed, count, others_failed, others in [
        (2, 6, 0, 6),
        (0, 5, 3, 9),
        (480, 3000, 430, 3000),
        (3, 3, 0, 0),
    ]:
        total = failed + others_failed
        ways = sum(
            comb(count, own) * comb(others, total - own) for own in range(failed, min(total, count) + 1)
        )
        assert fisher_exact_p(failed, count, others_failed, others) == pytest.approx(
            ways / comb(count + others, total)
        )


def test_a_watched_bots_commit_and_settings_are_what_differs(tmp_path):
    def watched(llm_ms, **bot):
        run = run_of(records(*marks_of(*[{"llm": llm_ms}] * 12)))
        manifest = run.manifest.model_copy(update={"settings": {"bot": bot}, "subject": "watched_bot"})
        return samples.compared(replace(run, manifest=manifest))

    before = watched(200, commit="aaa", uncommitted_changes=False, **{"VADParams.stop_secs": 0.2})
    after = watched(900, commit="aaa", uncommitted_changes="1f", **{"VADParams.stop_secs": 0.8})
    result = compare(before, after)
    assert result.differences == {
        "bot.uncommitted_changes": (False, "1f"),
        "bot.VADParams.stop_secs": (0.2, 0.8),
    }
    assert "bot.VADParams.stop_secs" in comparison_document(result, tmp_path).advice.blocks[0].text
