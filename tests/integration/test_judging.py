"""Budgets, compare, --like and sweep, from the command line."""

import json
import signal
import subprocess
from xml.etree import ElementTree

from tests.support.marks import marks_of
from tests.support.running import (
    BRIEF,
    HESITATION,
    QUESTION,
    ROOT,
    TURNSCOPE,
    cli,
    play,
    replay_arguments,
    set_flags,
    wait_until,
)
from tests.support.runs import stored_run
from tests.support.servers import stream_of
from turnscope.config.loading import load_settings


def test_a_missed_budget_exits_1_and_is_written_for_ci(tmp_path):
    (tmp_path / "s.toml").write_text("[budget]\nlatency.p50 = 20\nfailures = 0\n")
    files = ["--junit", tmp_path / "ci/junit.xml", "--markdown", tmp_path / "ci/summary.md"]
    result = cli(
        *replay_arguments(
            tmp_path / "run", "--config", tmp_path / "s.toml", "--set", "llm.latency_ms=900", *files
        )
    )
    trace = json.loads((tmp_path / "run/turns.jsonl").read_text())["request_id"]
    assert (result.returncode, "Stage: llm" in result.stdout, result.stdout.count(trace)) == (1, True, 2)
    cases = ElementTree.parse(tmp_path / "ci/junit.xml").iter("testcase")
    assert [(case.get("name"), len(case)) for case in cases] == [("latency.p50", 1), ("failures", 0)]
    assert all(
        "MISSED" in path.read_text() for path in (tmp_path / "ci/summary.md", tmp_path / "run/report.html")
    )
    assert cli("report", tmp_path / "run").returncode == 1
    assert cli("report", tmp_path / "run", "--budget", "latency.p50=60000").returncode == 0


def test_compare_from_the_command_line(tmp_path):
    for name, llm in (("a", 230), ("b", 400)):
        (tmp_path / name).mkdir()
        run = stored_run(tmp_path / name, marks_of(*[{"llm": llm}] * 4), seconds=30)
        run.manifest.model_copy(update={"settings": {"vad": {"provider": f"<i>{name}"}}}).save(run.folder)
    result = cli("compare", tmp_path / "a", tmp_path / "b", "--json")
    found = json.loads(result.stdout)
    assert (result.returncode, found["regression"], found["stage"], found["too_few"]) == (
        1,
        True,
        "llm",
        True,
    )
    assert found["differences"] == {"vad.provider": ["<i>a", "<i>b"]}
    assert "&lt;i&gt;b" in (tmp_path / "b/compare.html").read_text()
    back = cli("compare", tmp_path / "b", tmp_path / "a")
    assert (back.returncode, "B is faster" in back.stdout, "Too few samples" in back.stdout) == (
        0,
        True,
        True,
    )


def test_compare_takes_probes_but_not_a_probe_and_a_call(tmp_path, chat_server):
    for name, first_ms in (("a", 10), ("b", 500)):
        chat_server.scripts = [stream_of("Fine.", first_ms)]
        cli(
            "probe",
            "llm",
            "--base-url",
            f"{chat_server.url}/v1",
            "--model",
            "m",
            "--requests",
            5,
            "--warmup",
            1,
            "--out",
            tmp_path / name,
        )
    assert json.loads(cli("compare", tmp_path / "a", tmp_path / "b", "--json").stdout)["stage"] == "ttft"
    assert cli("compare", tmp_path / "a", ROOT / "tests/samples/format-1").returncode == 2


async def test_like_replays_each_turns_own_timings_and_words_with_one_thing_changed(tmp_path, chat_server):
    chat_server.scripts = [stream_of("First one.", 400), stream_of("And the second.", 1300)]
    old = (
        await play(tmp_path / "old", [QUESTION] * 2, [*chat_server.settings, "tts.latency_ms=600"])
    ).records
    result = cli(
        "replay",
        "--like",
        tmp_path / "old",
        "--set",
        "tts.latency_ms=10",
        "--out",
        tmp_path / "new",
        "--json",
    )
    new = json.loads(result.stdout)["turns"]
    assert [(turn["transcript"], turn["reply"]) for turn in new] == [
        (one.transcript, one.reply) for one in old
    ]
    assert all(turn["stages"]["llm"] >= one.stages["llm"] - 2 for turn, one in zip(new, old, strict=True))
    assert (len(chat_server.exchanges), new[0]["simulated"]) == (2, ["stt", "llm", "tts"])
    assert "inputs differ" not in cli("compare", tmp_path / "old", tmp_path / "new").stdout
    stored = json.loads((tmp_path / "new/run.json").read_text())["settings"]
    assert stored["tts"]["latency_ms"] == 10
    assert all(len(str(stored[name]["latency_ms"]).partition(".")[2]) <= 2 for name in ("stt", "llm"))


def test_an_interrupted_sweep_resumes_and_writes_the_best_under_its_limit(tmp_path):

    base = ["sweep", HESITATION.audio, "--preset", "sim", *set_flags(BRIEF), "--out", tmp_path, "--json"]
    arguments = [*base, "--vary", "turn.silence_ms=200,1200,2200"]
    with subprocess.Popen([TURNSCOPE, *arguments], stdout=subprocess.DEVNULL) as process:
        wait_until((tmp_path / "setting-2-round-1/marks.jsonl").exists)
        process.send_signal(signal.SIGINT)
    assert (process.returncode, (tmp_path / "best.toml").exists()) == (130, False)
    finished = (tmp_path / "setting-1-round-1/turns.jsonl").read_text()
    assert cli(*base, "--vary", "turn.silence_ms=1,2").returncode == 2
    found = json.loads(cli(*arguments).stdout)
    assert [(point["early_reply_share"], point["frontier"]) for point in found["points"]] == [
        (1, True),
        (0, True),
        (0, False),
    ]
    assert (tmp_path / "setting-1-round-1/turns.jsonl").read_text() == finished
    best = load_settings("local", tmp_path / "best.toml")
    assert best.model_dump() == load_settings("sim", None, [*BRIEF, "turn.silence_ms=1200"]).model_dump()
    assert "the frontier" in (tmp_path / "report.html").read_text()


def test_a_sweep_refuses_to_vary_what_it_would_not_change(tmp_path):
    result = cli("sweep", "--preset", "sim", "--vary", "caller.voice=a,b", "--out", tmp_path / "sweep")
    assert (result.returncode, "--set" in result.stderr) == (2, True)
