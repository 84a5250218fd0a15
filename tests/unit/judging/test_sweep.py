"""Reading a stored sweep."""

from tests.support.marks import caller, marks_of
from tests.support.runs import stored_run
from turnscope.judging.failures import sweep_failure
from turnscope.judging.sweep import SweepManifest, open_sweep
from turnscope.views.sweep import sweep_document


def sweep_of(folder, marks):
    SweepManifest(command="sweep", combinations=[{"a.b": 1}], rounds=1, limits={}).save(folder)
    (folder / "setting-1-round-1").mkdir()
    stored_run(folder / "setting-1-round-1", marks, seconds=40)
    return open_sweep(folder)


def test_a_rows_p50_and_p95_both_count_failures_as_endless(tmp_path):
    sweep = sweep_of(tmp_path, marks_of({}, {"llm": 330}, {"llm": 430}, None, None))
    assert sweep_document(sweep).sections[0].blocks[1].rows[0][2:4] == ["950", "endless"]
    assert sweep_failure(sweep) == "With setting 1, 2 turns failed: llm failed: no"


def test_an_unanswered_turn_keeps_a_sweep_from_being_green(tmp_path):
    sweep = sweep_of(tmp_path, [*marks_of({}, {}, {}), caller(25_000, 26_000)])
    assert (sweep.best.number, "no answer" in sweep_failure(sweep)) == (1, True)
