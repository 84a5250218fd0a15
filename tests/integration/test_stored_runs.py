"""Run folders of every kind and released format open whole, and `report` exits as they did."""

import json
import shutil

import pytest

from tests.support.marks import marks_of
from tests.support.running import ROOT, cli, lines_of
from tests.support.runs import stored_run
from turnscope.caller.excerpts import caller_entries
from turnscope.instrumentation.records.ledger import rebuild
from turnscope.results.opening import open_result
from turnscope.results.reader import open_run, read_marks
from turnscope.views.results import ResultView

SAMPLES = ROOT / "tests/samples"
FOLDERS = sorted(path.parent for path in SAMPLES.glob("format-*/**/run.json"))
# The status that each one's command gave, but for the versus, which was wrongly green.
STATUSES = {
    "format-1": 0,
    "format-1-analysis": 1,
    "format-1-failed": 1,
    "format-1-filler": 0,
    "format-1-load": 0,
    "format-1-probe": 0,
    "format-1-sweep": 0,
    "format-1-versus": 1,
    "format-1-watch": 0,
}


def holds(opened, stored):
    """Later versions may add fields, but must lose and change none."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize(("name", "status"), STATUSES.items())
def test_report_shows_every_sample_and_exits_as_its_run_did(name, status, tmp_path):
    folder = shutil.copytree(SAMPLES / name, tmp_path / name)
    for flags in ([], ["--json"], ["--csv"]):
        result = cli("report", folder, *flags)
        assert (result.returncode, result.stderr) == (status, "")
    assert (folder / ("compare.html" if "versus" in name else "report.html")).stat().st_size > 1000
    opened = open_result(folder)
    assert len(list(opened.traces())) == len(opened.records) > 0


@pytest.mark.parametrize(
    "folder",
    [one for one in FOLDERS if one.name != "format-1-filler"],
    ids=lambda path: str(path.relative_to(SAMPLES)),
)
def test_every_stored_field_comes_back(folder):
    opened = ResultView(open_result(folder)).to_json()
    assert holds(
        opened,
        json.loads((folder / "run.json").read_text())
        | {"format": 2}
        | ({"summary": opened["summary"]} if opened["command"] == "load" else {}),
    )
    for lines in ("turns", "requests"):
        if (stored := folder / f"{lines}.jsonl").exists():
            assert holds(opened[lines], lines_of(stored))


@pytest.mark.parametrize(
    "name", ["format-1", "format-1-failed", "format-1-watch/call-1", "format-1-versus/b/round-1"]
)
def test_old_marks_give_the_stored_records(name):
    run = open_run(SAMPLES / name)
    rebuilt = rebuild(read_marks(run.folder), run.manifest.simulated, run.manifest.settings)
    stored = lines_of(run.folder / "turns.jsonl")
    if "watch" in name:
        # Its LLM was asked 27 ms after the turn had ended, which format 1 counted in `turn`.
        (before,), (now,) = (one.pop("stages") for one in stored), (one.stages for one in rebuilt)
        assert now | {"turn": pytest.approx(now["turn"] + now["other"]), "other": 0} == before
        del stored[0]["waits"]
    assert holds([record.model_dump(mode="json") for record in rebuilt], stored)


def test_an_old_runs_caller_can_be_played_again():
    assert [entry.barge_in_after_ms for entry in caller_entries(SAMPLES / "format-1")] == [None, 200]


def test_old_stages_that_ended_at_a_filler_are_split_through_it_and_advised_on_again():
    folder = SAMPLES / "format-1-filler"
    run = open_run(folder)
    broken_into, answered = run.records
    assert (broken_into.standing, broken_into.left_out, answered.standing) == (
        "left_out",
        "talked_over",
        "timed",
    )
    assert sum(answered.stages.values()) == pytest.approx(answered.answer_ms)
    assert answered.stages["tool"] == pytest.approx(1500, abs=10)
    largest = max(run.summary.advice, key=lambda one: one.saving_ms)
    assert (largest.stage, run.summary.largest_stage) == ("tool", "tool")
    for record, stored in zip(run.records, lines_of(folder / "turns.jsonl"), strict=True):
        assert holds(
            record.model_dump(mode="json"),
            {key: stored[key] for key in stored.keys() - {"stages", "waits", "left_out"}},
        )


def test_old_failures_and_subjects_get_their_types():
    (failed,) = open_run(SAMPLES / "format-1-failed").records
    assert (failed.blame, failed.error_kind, failed.standing) == ("llm", "timeout", "lost")
    subjects = {
        name: open_result(SAMPLES / f"format-1-{name}").manifest.subject
        for name in ("load", "watch", "analysis", "versus")
    }
    assert subjects == {
        "load": "own_agent",
        "watch": "watched_bot",
        "analysis": "recording",
        "versus": "deployed_agent",
    }


def test_the_calls_of_a_set_carry_their_labels():
    def labels(name, label):
        return [str(value) for value in open_result(SAMPLES / f"format-1-{name}").by(label)]

    assert (labels("load", "level"), labels("sweep", "setting"), labels("versus", "side")) == (
        ["1", "2"],
        ["1", "2"],
        ["a", "b"],
    )
    assert labels("analysis", "day") == ["2026-03-01", "2026-03-02"]


def test_a_watch_folder_is_judged_over_all_of_its_calls(tmp_path):
    for number, turns in enumerate(([{}, {}], [{"llm": 2000}, None]), 1):
        stored_run(tmp_path / f"call-{number}", marks_of(*turns), command="watch", subject="watched_bot")
    result = cli("report", tmp_path, "--json", "--budget", "latency.p50=1000")
    found = json.loads(result.stdout)
    assert (result.returncode, found["summary"]["standings"]) == (1, {"timed": 3, "lost": 1, "left_out": 0})
    assert (found["budgets"][0]["worst"], len(found["calls"])) == ("call 2, turn 2", 2)
    assert 'href="call-2/report.html#turn-2"' in (tmp_path / "report.html").read_text()
    assert (tmp_path / "call-2/report.html").exists()


def test_compare_names_the_files_that_were_passed_over(tmp_path):
    folder = shutil.copytree(SAMPLES / "format-1-analysis", tmp_path / "b")
    assert (
        "B passed over 1 file that could not be measured: bad.wav." in cli("compare", folder, folder).stdout
    )
