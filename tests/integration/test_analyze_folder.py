"""`analyze FOLDER`, through the command."""

import csv
import io
import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support.ray_cluster import ray_cluster
from tests.support.recordings import AGENT, ANSWERS, ASK, CALLER, THANKS, conversation, hiss
from tests.support.running import cli, lines_of
from turnscope.instrumentation.detection.caller_side import NOISY_END
from turnscope.results.recordings import OUTLINE

SLOW = "late/2026-03-02 #1.wav"


def waits(turns):
    return [(turn["call"], turn["source"], turn["answer_ms"]) for turn in turns]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    root = tmp_path_factory.mktemp("folder")
    calls, out = root / "calls", root / "out"
    conversation(600, 800).add(CALLER, 700, THANKS).save(calls / "2026-03-01.flac")
    slow = conversation(3000).add(AGENT, 4000, ANSWERS[2]).add(CALLER, 900, ASK)
    slow.add(CALLER, -100, hiss(900, ASK.std())).add(AGENT, 400, ANSWERS[3]).save(calls / SLOW)
    (calls / "bad.wav").write_text("not audio")
    result = cli("analyze", calls, "--out", out, env={"COLUMNS": "150"})
    return SimpleNamespace(calls=calls, out=out, result=result, turns=lines_of(out / "turns.jsonl"))


def test_a_folder_is_one_result_and_a_bad_file_is_passed_over(done):
    assert (done.result.returncode, "Passed over bad.wav" in done.result.stderr) == (1, True)
    assert waits(done.turns)[:4] == [
        (1, "2026-03-01.flac", pytest.approx(600, abs=50)),
        (1, "2026-03-01.flac", pytest.approx(800, abs=50)),
        (1, "2026-03-01.flac", None),
        (3, SLOW, pytest.approx(3000, abs=50)),
    ]
    shown = done.result.stdout
    assert SLOW in shown.partition("The longest dead air")[2].partition("By day")[0]
    assert [line[:10] for line in shown.splitlines() if line[:4] == "2026" and line[10] == " "] == [
        "2026-03-01",
        "2026-03-02",
    ]
    kinds = {path.suffix or path.name for path in done.out.rglob("*.*")}
    assert kinds - {".lock"} == {".json", ".jsonl", ".html"}


def test_budgets_csv_compare_and_doubts_work_on_it(done):
    report = json.loads(cli("report", done.out, "--json", "--budget", "latency.p95=4000").stdout)
    assert [budget["met"] for budget in report["budgets"]] == [True]
    assert "1 budget was missed" in cli("report", done.out, "--budget", "latency.p95=2000").stdout
    rows = list(csv.DictReader(io.StringIO(cli("report", done.out, "--csv").stdout)))
    assert (len(rows), rows[-1]["source"], NOISY_END in rows[-1]["doubts"]) == (5, SLOW, True)
    assert SLOW in done.result.stdout.partition("Turns in doubt")[2].partition("What to change")[0]
    assert json.loads(cli("compare", done.out, done.out, "--json").stdout)["regression"] is False


def test_the_page_leads_to_a_call_which_plays_from_where_it_lies(done, page):
    page.goto((done.out / "report.html").as_uri())
    assert NOISY_END in page.inner_text("body")
    page.get_by_role("link", name=SLOW).first.click()
    audio = page.locator("audio")
    audio.evaluate("audio => audio.play()")
    assert audio.evaluate("audio => audio.duration") > 10


def test_a_stopped_analysis_measures_only_what_is_left(done, tmp_path):
    out = shutil.copytree(done.out, tmp_path / "out")
    kept, lost = sorted(out.glob(f"calls/*/{OUTLINE}"))
    lost.unlink()
    (out / "turns.jsonl").write_text('{"tur')
    written_ns = kept.stat().st_mtime_ns
    assert "1 of 3 are done" in cli("analyze", done.calls, "--out", out).stderr
    assert (waits(lines_of(out / "turns.jsonl")), kept.stat().st_mtime_ns) == (waits(done.turns), written_ns)
    assert "with other options" in cli("analyze", done.calls, "--out", out, "--offset", 1).stderr


def test_ray_gives_the_same_turns(done, tmp_path):
    with ray_cluster(1) as cluster:
        result = cli(
            "analyze", done.calls, "--out", tmp_path, "--ray", cluster.address, "--json", env=cluster.env
        )
    assert result.returncode == 1, result.stderr
    assert waits(json.loads(result.stdout)["turns"]) == waits(done.turns)
