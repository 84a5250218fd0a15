"""Budgets, compare, --like and sweep."""

import json
import random
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.marks import caller, changed, records, reply, request_id, until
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
from tests.support.servers import stream_of
from tests.test_report import stored_run
from turnscope.caller.agents import gather_inputs, scripted
from turnscope.config.loading import load_settings
from turnscope.core.errors import InputError
from turnscope.instrumentation.marks.kinds import Kind
from turnscope.judging.budgets import check_turns, parse_budgets
from turnscope.judging.compare import Side, compare, turn_groups
from turnscope.results.manifest import Manifest


def marks_of(*turns):
    """A turn for each table of delays. None is one whose LLM fails."""
    marks = []
    for number, delays in enumerate(turns, 1):
        start = number * 5000
        own = reply(number, start + 1000, **delays or {})
        if delays is None:
            own = changed(until(own, Kind.LLM_END), Kind.LLM_END, status="failed", error="llm failed: no")
        marks += [caller(start, start + 1000, source=f"{number}.wav", text="hello there"), *own]
    return marks


def verdict(budget, *turns):
    return check_turns(parse_budgets({}, [budget]), records(*marks_of(*turns)))[0]


@pytest.mark.parametrize(
    ("budget", "value", "stage"),
    [
        ("latency.p50=750", 750, None),
        ("latency.max=1000", 1470, "tts"),
        ("answer_ms.mean=900ms", 990, "tts"),
        ("tts.p95=700", 728, "tts"),
        ("llm.ttft_ms.p50=229", 230, "llm"),
        ("ttft.p50=230", 230, None),
        ("wer=49%", 0.5, "stt"),
        ("early_replies=0", 0, None),
        ("failures=0", 0, None),
    ],
)
def test_a_budget_is_checked_and_a_miss_names_its_stage(budget, value, stage):
    found = verdict(budget, {}, {"tts": 800}, {})
    assert (found.value, found.met, found.stage) == (value, stage is None, stage)
    assert stage != "tts" or found.worst_request_id == request_id(2)


@pytest.mark.parametrize(
    "budget", ["latency.p95=800", "latency.mean=800", "llm.p95=300", "llm.ttft.max=300", "failures=10%"]
)
def test_a_turn_that_fails_cannot_improve_a_result(budget):
    assert verdict(budget, {}, {}, {}).met
    missed = verdict(budget, {}, None, {})
    assert (missed.met, missed.stage, missed.worst) == (False, "llm", "turn 2")


def test_what_was_not_measured_cannot_meet_a_budget():
    assert not verdict("barge_in.p95=200", {}).met


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("latncy.p95=1", "Did you mean latency.p95"),
        ("latency=1", r"\.p50"),
        ("failures=5", "5%"),
        ("llm.p50=nan", "a number"),
        ("llm.p50", "no limit"),
    ],
)
def test_a_bad_budget_says_what_to_write(flag, message):
    with pytest.raises(InputError, match=message):
        parse_budgets({}, [flag])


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


def noisy(seed, count=30, **shifts):
    draws = random.Random(seed)
    return [
        {stage: 300 + shifts.get(stage, 0) + draws.gauss(0, 35) for stage in ("stt", "llm", "tts")}
        for _ in range(count)
    ]


def compared(before, after, margin_ms=20):
    a, b = (
        Side(Path(), Manifest(command="replay"), "latency", True, turn_groups(records(*marks_of(*own))))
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
    assert all(
        turn["stages"]["llm"] >= one.stages["llm"] - 2 and turn["stages"]["tts"] < 600
        for turn, one in zip(new, old, strict=True)
    )
    assert new[0]["stages"]["llm"] < 1300
    assert (len(chat_server.exchanges), new[0]["simulated"]) == (2, ["stt", "llm", "tts"])
    stored = json.loads((tmp_path / "new/run.json").read_text())["settings"]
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


def test_an_edited_scenario_or_label_file_is_another_input(tmp_path):
    def hashes(after_ms, end_s):
        (tmp_path / "a.flac").write_bytes(QUESTION.audio.read_bytes())
        (tmp_path / "a.txt").write_text(f"0.25\t{end_s}\n")
        turn = '[[turn]]\naudio = "a.flac"\n'
        (tmp_path / "scenario.toml").write_text(f"{turn}{turn}barge_in_after_ms = {after_ms}\n")
        with scripted(gather_inputs([tmp_path]), load_settings("sim"), print) as script:
            return {(Path(one["path"]).name, one["sha256"]) for one in script.inputs}

    first = hashes(800, 1.5)
    assert [name for name, _ in hashes(900, 1.5) - first] == ["scenario.toml"]
    assert [name for name, _ in hashes(800, 1.6) - first] == ["a.txt"]


def test_a_sweep_refuses_to_vary_what_it_would_not_change(tmp_path):
    result = cli("sweep", "--preset", "sim", "--vary", "caller.voice=a,b", "--out", tmp_path / "sweep")
    assert (result.returncode, "--set" in result.stderr) == (2, True)
