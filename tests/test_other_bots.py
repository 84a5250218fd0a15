"""`watch`, the observer, `call` and the Python API, on bots that are not ours."""

import asyncio
import base64
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import turnscope
from tests.support.bots import TOOL_BOT, running_bot
from tests.support.marks import caller
from tests.support.running import (
    QUESTION,
    ROOT,
    TURNSCOPE,
    agent_sounds,
    cli,
    files_holding,
    lines_of,
    play,
    wait_until,
)
from tests.support.servers import free_port
from tests.support.vendor_sockets import REPLY, WORDS
from turnscope.caller.codecs import to_ulaw
from turnscope.caller.connections.framing import Twilio
from turnscope.instrumentation.detection.reply_detector import Ear
from turnscope.instrumentation.marks.kinds import Kind, Mark
from turnscope.instrumentation.records.ledger import rebuild

QUICK = {"caller.greeting_ms": 500, "caller.reply_end_ms": 900}


@pytest.fixture
def interruption(tmp_path):
    entry = f'[[turn]]\naudio = "{QUESTION.audio}"\nspeech = {list(QUESTION.speech)}\n'
    (tmp_path / "scenario.toml").write_text(f"{entry}{entry}barge_in_after_ms = 1000\n")
    return tmp_path / "scenario.toml"


def test_a_stock_bot_is_measured_from_inside_and_outside(tmp_path, vendors, interruption):
    vendors.delay_s = 0.2
    watch = [TURNSCOPE, "watch", "--out", tmp_path / "inside", "--budget", "latency.p50=100", "--"]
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
    assert [line["kind"] for line in lines_of(inside.folder / "marks.jsonl")].count("silence") == 2
    record = inside.records[1]
    assert (record.transcript, record.reply, list(outside.records[1].stages)) == (WORDS, REPLY, ["other"])
    assert min(record.stages[stage] for stage in ("stt", "llm", "tts")) >= 195
    assert record.stages["other"] <= record.underrun_ms + 0.1
    shown = (tmp_path / "bot.out").read_text()
    assert all(words in shown for words in ("call-1: Turn 2", "playout beyond its transport", "MISSED"))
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
    records = [
        record for folder in (tmp_path / "inside").iterdir() for record in turnscope.open_run(folder).records
    ]
    silent, spoken = sorted(records, key=lambda record: record.filler is not None)
    assert (silent.stages["tool"] >= 790, silent.answer_ms) == (True, silent.latency_ms)
    assert ("tool" in spoken.stages, spoken.answer_ms > spoken.latency_ms + 1000) == (False, True)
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


def test_the_pytest_example_passes():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-n",
        "0",
        "-p",
        "no:cacheprovider",
        ROOT / "examples/test_agent.py",
    ]
    assert "2 passed" in subprocess.run(command, capture_output=True, text=True, timeout=300).stdout


def test_the_public_api_is_small_and_lazy():
    assert all(hasattr(turnscope, name) for name in turnscope.__all__)
    loaded = subprocess.run(
        [sys.executable, "-c", "import sys, turnscope; print('numpy' in sys.modules)"],
        capture_output=True,
        text=True,
    )
    assert loaded.stdout == "False\n"
    with pytest.raises(turnscope.InputError, match="Did you mean"):
        turnscope.replay(preset="sim", settings={"llm.latncy_ms": 1})


@pytest.fixture
async def twilio_agent():
    """It answers at fixed places in the caller's stream: a long reply all at once, and later a clear."""
    seen = []

    async def answer(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        audio = base64.b64encode(to_ulaw((np.sin(np.arange(8000) / 3) * 8000).astype(np.int16))).decode()
        async for message in socket:
            seen.append(event := json.loads(message.data))
            at_ms = int(event.get("media", {}).get("timestamp", -1))
            for name in {2400: ["first", "second", "third"], 6000: ["last"]}.get(at_ms, []):
                await socket.send_json({"event": "media", "media": {"payload": audio}})
                await socket.send_json({"event": "mark", "mark": {"name": name}})
            if at_ms == 3900:
                await socket.send_json({"event": "clear"})
            if at_ms == int(request.query.get("hang_up", -2)):
                break
        return socket

    app = web.Application()
    app.router.add_get("/", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        server.seen = seen
        yield server


async def test_twilios_marks_come_back_when_played_or_cleared(tmp_path, twilio_agent, interruption, no_leaks):
    url = str(twilio_agent.make_url("/"))
    first, second = (
        await turnscope.replay_async(interruption, url=url, settings=QUICK, out=tmp_path / "run")
    ).records
    seen = twilio_agent.seen
    assert [event["event"] for event in (*seen[:3], seen[-1])] == ["connected", "start", "media", "stop"]
    assert [event["sequenceNumber"] for event in seen[1:]] == [str(number) for number in range(1, len(seen))]
    assert {len(base64.b64decode(event["media"]["payload"])) for event in seen if "media" in event} == {160}
    played_ms, sent_ms = {}, 0
    for event in seen:
        sent_ms += 20 * ("media" in event)
        played_ms |= {event["mark"]["name"]: sent_ms} if "mark" in event else {}
    assert played_ms["first"] == pytest.approx(first.first_audio_ms + 1000, abs=25)
    assert played_ms["second"] == played_ms["third"] < first.first_audio_ms + 2000
    assert (first.outcome, second.outcome) == ("interrupted", "answered")
    assert first.barge_in.stop_ms == agent_sounds(tmp_path / "run/call.wav")[0][1] - second.speech_start_ms


async def test_an_agent_that_hangs_up_fails_the_turn_that_it_left(tmp_path, twilio_agent):
    url = str(twilio_agent.make_url("/?hang_up=1000"))
    result = await asyncio.to_thread(
        cli, "call", url, QUESTION.audio, "--out", tmp_path, "--json", "--set", "caller.greeting_ms=0"
    )
    (turn,) = json.loads(result.stdout)["turns"]
    assert (result.returncode, turn["outcome"], "closed the connection" in turn["error"]) == (
        1,
        "failed",
        True,
    )


def test_an_agent_that_is_down_is_a_set_up_error_and_leaves_no_folder(tmp_path):
    result = cli(
        "call", f"ws://me:secret@127.0.0.1:{free_port()}/ws", QUESTION.audio, "--out", tmp_path / "run"
    )
    assert (result.returncode, "secret" in result.stderr, (tmp_path / "run").exists()) == (2, False, False)


def heard(stretches, sounds, noise=0):
    """Records from an agent that sounds in these stretches, over its own noise."""
    marks = []
    ear, audio = Ear(marks.append, 1200), np.random.default_rng(0).normal(0, noise, 16 * 12_000)
    for start_ms, end_ms in stretches:
        audio[start_ms * 16 : end_ms * 16] += 8000 * np.sin(np.arange((end_ms - start_ms) * 16))
    for at_ms in range(0, 12_000, 20):
        for sound in (sound for sound in sounds if at_ms <= sound.at_ms < at_ms + 20):
            ear.caller_spoke(sound)
            marks.append(sound)
        ear.hear(audio[at_ms * 16 : (at_ms + 20) * 16].astype(np.int16))
    return rebuild([*marks, Mark(12_000, Kind.CALL_END)])


@pytest.mark.parametrize("noise", [0, 400])
def test_replies_are_found_in_the_audio_alone(noise):
    sounds = [caller(2500, 4000), caller(5500, 5800, expect="continue"), caller(7000, 8000)]
    stretches = [(300, 1000), (3000, 3400), (4600, 5600), (6400, 7200), (8500, 9000), (9500, 10_000)]
    first, second = heard(stretches, sounds, noise)
    assert (first.greeting.start_ms, first.early_replies, first.latency_ms) == (300, 1, 600)
    assert [(one.result, one.paused_ms) for one in first.overlaps] == [("resumed", 800), ("stopped", None)]
    assert (first.barge_in.stop_ms, second.latency_ms, second.last_audio_ms) == (200, 500, 10_000)


def test_what_was_cleared_leaves_no_click_in_the_next_reply():
    def media(value):
        payload = base64.b64encode(to_ulaw(np.full(160, value, np.int16))).decode()
        return json.dumps({"event": "media", "media": {"payload": payload}})

    framing = Twilio({})
    framing.read(media(9000))
    framing.read('{"event": "clear"}')
    assert not framing.read(media(0)).any()
