"""`watch` and the observer, on bots that are not ours."""

import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import psutil
import pytest

import turnscope
from tests.support.bots import TOOL_BOT, running_bot
from tests.support.running import (
    QUESTION,
    ROOT,
    TURNSCOPE,
    agent_sounds,
    cli,
    files_holding,
    lines_of,
    play,
    spans_in,
    wait_until,
)
from tests.support.servers import free_port
from tests.support.vendors.sockets import REPLY, WORDS


def test_a_stock_bot_is_measured_from_inside_and_outside(tmp_path, vendors, interruption):
    vendors.delay_s = 0.2
    watch = [
        TURNSCOPE,
        "watch",
        "--record",
        "--out",
        tmp_path / "inside",
        "--budget",
        "latency.p50=100",
        "--",
    ]
    with running_bot(ROOT / "examples/twilio_bot.py", f"{vendors.url}/v1", tmp_path, watch) as bot:
        flags = ["--out", tmp_path / "outside", "--set", "caller.greeting_ms=3000"]
        result = cli("call", f"{bot.url}/ws?token=secret-in-url", interruption, *flags)
    assert (result.returncode, bot.returncode) == (0, 1), result.stderr
    inside, outside = turnscope.open_run(tmp_path / "inside/call-1"), turnscope.open_run(tmp_path / "outside")
    for run in (inside, outside):
        assert [record.outcome for record in run.records] == ["interrupted", "answered"]
        starts = [start for start, _ in agent_sounds(run.folder / "call.wav", gap_ms=900)]
        assert starts == [record.first_audio_ms for record in run.records]
        assert run.records[0].barge_in.stop_ms > 0
    assert cli("analyze", outside.folder / "call.wav", "--out", tmp_path / "analyzed").returncode == 0
    analyzed = turnscope.open_run(tmp_path / "analyzed")
    for heard, recorded, seen in zip(outside.records, analyzed.records, inside.records, strict=True):
        assert (recorded.answer_ms, recorded.dead_air_ms) == pytest.approx(
            (heard.answer_ms, heard.dead_air_ms), abs=50
        )
        assert seen.dead_air_ms is not None
    record = inside.records[1]
    assert (record.transcript, record.reply, list(outside.records[1].stages)) == (WORDS, REPLY, ["other"])
    assert min(record.stages[stage] for stage in ("stt", "llm", "tts")) + record.stages.get("app", 0) >= 195
    assert record.stages["other"] <= record.underrun_ms + record.answer_ms / 4
    shown = (tmp_path / "bot.out").read_text()
    assert all(words in shown for words in ("call-1: Turn 2", "MISSED"))
    assert files_holding("secret-", tmp_path) == []


def test_concurrent_calls_with_tools_stay_apart_and_use_the_bots_tracer(tmp_path, vendors):
    (tmp_path / "bot.py").write_text(TOOL_BOT)
    watch = [TURNSCOPE, "watch", "--out", tmp_path / "inside", "--"]
    with running_bot("bot.py", f"{vendors.url}/v1", tmp_path, watch) as bot, ThreadPoolExecutor() as pool:
        flags = [
            "--protocol",
            "pipecat",
            "--set",
            "caller.greeting_ms=4000",
            "--set",
            "caller.reply_end_ms=2500",
        ]
        calls = [
            pool.submit(cli, "call", f"{bot.url}/{tool}", QUESTION.audio, "--out", tmp_path / tool, *flags)
            for tool in ("look_up", "with_preamble")
        ]
        assert [call.result().returncode for call in calls] == [0, 0]
    records = [one for folder in tmp_path.glob("inside/call-*") for one in turnscope.open_run(folder).records]
    silent, spoken = sorted(records, key=lambda record: record.filler is not None)
    assert (silent.stages["tool"] >= 790, silent.answer_ms) == (True, silent.latency_ms)
    assert (spoken.stages["tool"] >= 1790, spoken.answer_ms > spoken.latency_ms + 1000) == (True, True)
    spans = [
        span for span in lines_of(tmp_path / "spans.txt") if "turnscope.request_id" in span["attributes"]
    ]
    assert {span["context"]["trace_id"][2:] for span in spans} == {silent.request_id, spoken.request_id}
    assert {span["resource"]["attributes"]["service.name"] for span in spans} == {"their-bot"}
    assert "execute_tool look_up" in [span["name"] for span in spans]


def test_the_observer_example_records_a_turn_that_the_bot_failed(tmp_path, vendors):
    vendors.fault = "refuse"
    with running_bot(ROOT / "examples/observed_bot.py", f"{vendors.url}/v1", tmp_path) as bot:
        run = turnscope.replay(
            QUESTION.audio,
            url=f"{bot.url}/ws",
            settings={"caller.patience_ms": 4000, "caller.greeting_ms": 3000},
            out=tmp_path / "call",
        )
        wait_until((tmp_path / "runs/call-1/report.html").exists)
    (record,) = turnscope.open_run(tmp_path / "runs/call-1").records
    assert (record.outcome, run.records[0].outcome) == ("failed", "unanswered")
    assert "Turn 1: None" in (tmp_path / "bot.out").read_text()
    assert files_holding("secret-of", tmp_path / "runs") == []


async def test_an_observer_that_cannot_work_leaves_the_bot_alone(tmp_path, capsys):
    (tmp_path / "file").touch()
    observer = turnscope.Observer(tmp_path / "file/runs")
    run = await play(tmp_path / "run", [QUESTION], observers=[observer])
    assert (run.records[0].outcome, await observer.result()) == ("answered", None)
    assert capsys.readouterr().err.count("Turnscope has stopped measuring") == 1


def test_watch_gives_the_bots_own_exit_status_and_flags(tmp_path):
    result = cli(
        "watch",
        "--out",
        tmp_path,
        sys.executable,
        "-c",
        "import sys; sys.exit(len(sys.argv))",
        "--json",
        "--out",
    )
    assert (result.returncode, "No call was seen" in result.stderr) == (3, True)


def test_watch_leaves_the_bots_own_exporter_settings_to_the_bot(tmp_path):
    own = {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    assert cli("watch", "--out", tmp_path, sys.executable, "-c", "", env=own).returncode == 0


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_the_bot_carries_on_when_watch_is_killed_or_stops_reading(blow, tmp_path, vendors):
    watch = [TURNSCOPE, "watch", "--out", tmp_path / "inside", "--"]
    with running_bot(ROOT / "examples/twilio_bot.py", f"{vendors.url}/v1", tmp_path, watch) as watcher:
        (bot,) = psutil.Process(watcher.pid).children()
        try:
            with ThreadPoolExecutor() as pool:
                flags = ["--out", tmp_path / "outside", "--set", "caller.greeting_ms=3000"]
                call = pool.submit(cli, "call", f"{watcher.url}/ws", QUESTION.audio, QUESTION.audio, *flags)
                wait_until((tmp_path / "inside/call-1").exists)
                watcher.send_signal(blow)
                assert call.result().returncode == 0
        finally:
            bot.kill()
            watcher.kill()
    assert [record.outcome for record in turnscope.open_run(tmp_path / "outside").records] == ["answered"] * 2


def test_a_long_watch_serves_one_set_of_metrics_for_all_its_calls(tmp_path, vendors):
    port = free_port()
    watch = [TURNSCOPE, "watch", "--prometheus", port, "--out", tmp_path / "inside", "--"]

    def timed_turns():
        scraped = urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        return re.findall(
            r'turnscope_latency_seconds_count\{.*command="watch".*simulated="false".*\} (\S+)', scraped
        )

    with running_bot(ROOT / "examples/twilio_bot.py", f"{vendors.url}/v1", tmp_path, watch) as watcher:
        for name in "ab":
            cli(
                "call",
                f"{watcher.url}/ws",
                QUESTION.audio,
                "--out",
                tmp_path / name,
                "--set",
                "caller.greeting_ms=3000",
            )
        wait_until(lambda: timed_turns() == ["2.0"])
    tags = {
        one["key"]: one["value"]
        for span in spans_in(tmp_path / "inside/call-1")
        for one in span["attributes"]
    }
    assert tags["gen_ai.provider.name"] == {"stringValue": "openai"}
    assert tags["server.address"] == {"stringValue": "127.0.0.1"}
