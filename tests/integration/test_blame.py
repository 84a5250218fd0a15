"""Exit statuses and messages when the agent, the machine or the user spoils a run."""

import asyncio
import json
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.marks import caller, changed, reply, until
from tests.support.running import (
    QUESTION,
    TURNSCOPE,
    cli,
    files_holding,
    lines_of,
    need,
    replay_arguments,
    set_flags,
    wait_until,
)
from tests.support.runs import stored_run
from turnscope.core.failure import Failure
from turnscope.instrumentation.marks.kinds import LlmEnd


@pytest.fixture
def started(tmp_path):
    """Starts a replay, and gives it once its first LLM request is under way."""
    processes = []

    def start(*more, turns=1):
        arguments = replay_arguments(tmp_path / "run", *more, turns=turns)
        processes.append(subprocess.Popen([TURNSCOPE, *map(str, arguments)], stdout=subprocess.DEVNULL))
        marks = tmp_path / "run/marks.jsonl"
        wait_until(lambda: marks.exists() and '"release"' in marks.read_text())
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_a_stopped_process_is_not_charged_to_the_llm(tmp_path, started):
    process = started("--set", "llm.latency_ms=1500", "--set", "caller.gap_ms=1000", turns=2)
    process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    process.send_signal(signal.SIGCONT)
    assert process.wait(120) == 0
    turns = lines_of(tmp_path / "run/turns.jsonl")
    summary = json.loads((tmp_path / "run/run.json").read_text())["summary"]
    assert (turns[0]["left_out"], "stood still" in turns[0]["doubts"][0]) == ("stall", True)
    assert summary["latency_ms"]["p95"] in (turns[1]["latency_ms"], None)


def test_a_turn_cut_by_ctrl_c_is_in_no_budget(tmp_path, started):
    process = started("--set", "llm.latency_ms=9000")
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130
    shown = json.loads(cli("report", tmp_path / "run", "--json", "--budget", "latency.p95=800").stdout)
    assert (shown["turns"][0]["left_out"], shown["budgets"][0]["endless"]) == ("cut_short", False)


def test_an_unanswered_turn_is_never_green(tmp_path):
    slow = ["--set", "llm.latency_ms=9000", "--set", "caller.patience_ms=2500"]
    login = ["--jaeger-ui", "http://me:secret-word@127.0.0.1:16686"]
    result = cli(*replay_arguments(tmp_path / "run", *slow, *login, "--junit", tmp_path / "a.xml"))
    assert (result.returncode, ElementTree.parse(tmp_path / "a.xml").getroot().get("failures")) == (1, "1")
    again = cli("report", tmp_path / "run", "--junit", tmp_path / "b.xml", *login)
    assert (again.returncode, ElementTree.parse(tmp_path / "b.xml").getroot().get("failures")) == (1, "1")
    assert ("secret-word" in again.stdout, files_holding("secret-word", tmp_path)) == (False, [])


async def test_a_call_to_an_agent_that_never_speaks_is_never_green(tmp_path):
    async def listen(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for _ in socket:
            pass
        return socket

    app = web.Application()
    app.router.add_get("/", listen)
    flags = [*set_flags(["caller.greeting_ms=0", "caller.patience_ms=2500"]), "--junit", tmp_path / "a.xml"]
    async with TestServer(app, host="127.0.0.1") as server:
        result = await asyncio.to_thread(
            cli, "call", server.make_url("/"), QUESTION.audio, "--out", tmp_path / "run", *flags
        )
    assert result.returncode == 1
    assert "1 turn got no answer" in ElementTree.parse(tmp_path / "a.xml").find(".//failure").text


def test_a_full_stdout_is_named_and_costs_the_call_nothing(tmp_path):
    need(Path("/dev/full").exists(), "there is no /dev/full")
    for arguments in (replay_arguments(tmp_path, turns=2), ["report", tmp_path, "--csv"], ["config"]):
        with Path("/dev/full").open("w") as full:
            result = subprocess.run([TURNSCOPE, *map(str, arguments)], stdout=full, stderr=subprocess.PIPE)
        assert (result.returncode, result.stderr.count(b"Error"), b"standard output" in result.stderr) == (
            2,
            1,
            True,
        )
    assert [turn["outcome"] for turn in lines_of(tmp_path / "turns.jsonl")] == ["answered"] * 2


def test_text_that_utf8_or_xml_cannot_hold_still_gives_a_report(tmp_path):
    marks = changed(
        until(reply(1, 2000), LlmEnd),
        LlmEnd,
        status="failed",
        failure=Failure("llm", "refused", "llm failed: STRAY"),
    )
    stored_run(tmp_path, [caller(1000, 2000), *marks])
    turns = tmp_path / "turns.jsonl"
    # As an earlier version stored it.
    turns.write_text(turns.read_text().replace("STRAY", r"\ud83d \ufffe"))
    for flags in (["--junit", tmp_path / "a.xml", "--markdown", tmp_path / "a.md"], ["--json"], ["--csv"]):
        assert cli("report", tmp_path, *flags).returncode == 1
    assert ElementTree.parse(tmp_path / "a.xml").find(".//failure").text == "1 turn failed: the LLM refused"
    assert "llm failed: \ufffd \ufffd" in (tmp_path / "a.md").read_text()
    assert "llm failed" in (tmp_path / "report.html").read_text()


def test_a_page_lists_only_the_first_of_very_many_unanswered_turns(tmp_path):
    stored_run(tmp_path, [caller(start, start + 20, recorded=True) for start in range(200, 12_800, 60)])
    assert cli("report", tmp_path).returncode == 1
    assert "The first 200; --json has them all." in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("command", [["replay"], ["load", "--calls", "1"]])
def test_a_run_records_where_its_local_models_ran(tmp_path, command):
    local = ["--set", "tts.provider=local", "--set", "compute.device=cpu"]
    cli(*command, *replay_arguments(tmp_path, *local)[1:])
    assert json.loads((tmp_path / "run.json").read_text())["devices"] == {"tts": "cpu"}
