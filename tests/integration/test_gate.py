"""`versus`, `compare`'s exit status, and what a run records of its machine."""

import json
import subprocess
import sys

from tests.support.marks import marks_of
from tests.support.running import BRIEF, QUESTION, cli, set_flags
from tests.support.runs import stored_run
from turnscope.core.failure import Failure
from turnscope.instrumentation import machine_speed
from turnscope.results.reader import open_run


def test_versus_alternates_two_settings_files_and_its_folders_compare_again(tmp_path):
    for name, ms in (("a", 50), ("b", 900)):
        (tmp_path / f"{name}.toml").write_text(f"[tts]\nleading_silence_ms = {ms}\n")
    out, each = tmp_path / "out", ["--preset", "sim", "--repeat", 2, *set_flags(BRIEF)]
    own = ["--rounds", 2, "--play", QUESTION.audio, "--out", out, "--json"]
    result = cli("versus", tmp_path / "a.toml", tmp_path / "b.toml", *own, "--", *each)
    found = json.loads(result.stdout)
    assert (result.returncode, found["verdict"], found["stage"], found["groups"][0]["n"]) == (
        1,
        "regression",
        "silence",
        4,
    )
    runs = sorted(map(open_run, out.glob("?/round-*")), key=lambda run: run.manifest.epoch_ns)
    assert [(run.folder.parent.name, run.manifest.seed) for run in runs] == [
        ("a", 0),
        ("b", 0),
        ("b", 1),
        ("a", 1),
    ]
    assert all(run.manifest.machine.reference_ms > 0 for run in runs)
    assert json.loads(cli("compare", out / "a", out / "b", "--json").stdout) == found
    again = cli("report", out, "--json")
    assert (again.returncode, json.loads(again.stdout)) == (1, found)


def test_versus_refuses_a_missing_file_before_anything_runs(tmp_path):
    (tmp_path / "a.toml").write_text("")
    result = cli("versus", tmp_path / "a.toml", "python bot.py", "--out", tmp_path / "out")
    assert (result.returncode, "add --call" in result.stderr, (tmp_path / "out").exists()) == (2, True, False)


def test_inconclusive_gives_its_reason_and_exits_3(tmp_path):
    for name, llm_ms, others in (("a", 200, 0), ("b", 400, 1.5)):
        machine = {"reference_ms": 0.3, "others_cores": others, "cores": 2}
        stored_run(
            tmp_path / name, marks_of(*[{"llm": llm_ms}] * 4), 1, machine=machine, subject="watched_bot"
        )
    result = cli("compare", tmp_path / "a", tmp_path / "b")
    assert result.returncode == 3
    assert "other programs used 1.5 of the 2 cores during B" in " ".join(result.stdout.split())


def test_a_side_that_hangs_up_in_every_round_is_a_regression(tmp_path):
    for number in (1, 2):
        stored_run(tmp_path / f"a/round-{number}", marks_of(*[{}] * 6), 1)
        stored_run(
            tmp_path / f"b/round-{number}", marks_of({}, {}), 12, Failure("agent", "dropped", "it hung up")
        )
    for result in (cli("compare", tmp_path / "a", tmp_path / "b"), cli("report", tmp_path)):
        assert (result.returncode, "2 of 2 calls ended early in B" in result.stdout) == (1, True)


def test_a_child_such_as_a_bot_is_not_another_program(monkeypatch):
    still = machine_speed.psutil.cpu_times()
    monkeypatch.setattr(machine_speed.psutil, "cpu_times", lambda: still)
    before_s = machine_speed._others_cpu_s()
    burn = "import time\nwhile time.process_time() < 0.5: pass\nprint(flush=True)\ninput()"
    with subprocess.Popen(
        [sys.executable, "-c", burn], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert before_s - machine_speed._others_cpu_s() > 0.45
        child.communicate(b"\n")
    assert before_s - machine_speed._others_cpu_s() > 0.45
