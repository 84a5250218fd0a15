"""Reading a stored sweep."""

from tests.support.marks import caller, marks_of
from tests.support.runs import stored_run
from turnscope.results.opening import open_result
from turnscope.results.sweep import SweepManifest
from turnscope.views.results import ResultView


def sweep_of(folder, marks):
    SweepManifest(command="sweep", combinations=[{"a.b": 1}], rounds=1, limits={}).save(folder)
    (folder / "setting-1-round-1").mkdir()
    stored_run(folder / "setting-1-round-1", marks, seconds=40)
    return ResultView(open_result(folder))


def test_a_rows_p50_and_p95_both_count_failures_as_endless(tmp_path):
    sweep = sweep_of(tmp_path, marks_of({}, {"llm": 330}, {"llm": 430}, None, None))
    assert sweep.document.sections[0].blocks[1].rows[0][2:4] == ["950", "endless"]
    assert sweep.verdict.failure == "2 turns failed: llm failed: no"


def test_an_unanswered_turn_keeps_a_sweep_from_being_green(tmp_path):
    sweep = sweep_of(tmp_path, [*marks_of({}, {}, {}), caller(25_000, 26_000)])
    assert (sweep.verdict.sweep.best.number, "no answer" in sweep.verdict.failure) == (1, True)
