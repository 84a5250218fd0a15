"""With a filler on, the stages, the advice and `compare` are all about the wait for the answer."""

import pytest

from tests.support.running import QUESTION, barge_in, play, simulated_tool
from turnscope.judging.compare import compare
from turnscope.judging.samples import compared

# A tool's own filler, and one that plays whenever the wait grows long.
FILLERS = {
    "tool": simulated_tool("look_up", 1000, filler="Let me look."),
    "llm": ["filler.after_ms=400"],
}
SLOWER = {"tool": "tools.look_up.latency_ms=3000", "llm": "llm.latency_ms=2800"}


@pytest.mark.parametrize("stage", FILLERS)
async def test_a_slowdown_behind_a_filler_is_a_regression_in_its_stage(stage, tmp_path):
    before = ["llm.latency_ms=800", *FILLERS[stage]]
    a = await play(tmp_path / "a", [QUESTION] * 3, before)
    b = await play(tmp_path / "b", [QUESTION] * 3, [*before, SLOWER[stage]])
    for record in (*a.records, *b.records):
        assert record.filler and record.latency_ms < record.answer_ms
        assert (sum(record.stages.values()), record.stages["other"]) == (pytest.approx(record.answer_ms), 0)
    result = compare(compared(a), compared(b))
    assert (result.verdict, result.stage) == ("regression", stage)
    assert result.groups[0].changes[stage].difference.estimate == pytest.approx(2000, abs=5)


@pytest.mark.parametrize("stage", FILLERS)
async def test_a_faster_llm_saves_what_the_advice_says_behind_a_filler(stage, tmp_path):
    before = ["llm.latency_ms=800", "llm.tokens_per_s=1000", *FILLERS[stage]]
    slow = await play(tmp_path / "slow", [QUESTION], before)
    quick = await play(tmp_path / "quick", [QUESTION], [*before, "llm.latency_ms=400"])
    advised = next(one for one in slow.summary.advice if one.stage == "llm")
    assert advised.saving_ms == pytest.approx(
        slow.summary.answer_ms.p50 - quick.summary.answer_ms.p50, abs=15
    )
    assert advised.saving_ms >= 400


async def test_a_filler_that_the_script_breaks_into_is_left_out_but_its_stop_counts(tmp_path):
    run = await play(tmp_path, [QUESTION, barge_in(100)], FILLERS["tool"])
    assert [(one.standing, one.left_out) for one in run.records] == [
        ("left_out", "talked_over"),
        ("timed", None),
    ]
    assert run.summary.stop_ms.n == 1
