"""`watch --call` on the example bots, each on a framework release in an environment of its own."""

import subprocess
import sys

import numpy as np
import pytest
from aiohttp import WSMsgType, web

import turnscope
from tests.support.bots import python_of, watch_call_command
from tests.support.running import QUESTION, agent_sounds, cli, files_holding, lines_of
from tests.support.servers import free_port
from tests.support.vendors.server import Vendors
from tests.support.vendors.sockets import REPLY, WORDS

# LiveKit's console takes the call before its agent has started.
PATIENT = ["--set", "caller.greeting_ms=10000"]
VAD = "vad_analyzer=SileroVADAnalyzer()"


def watch(framework, folder, vendors, play=QUESTION.audio, changes=None):
    command, variables = watch_call_command(framework, folder, f"{vendors.url}/v1", changes)
    patient = PATIENT if framework == "livekit" else []
    return cli("watch", "--play", play, "--out", folder / "run", *patient, *command, env=variables)


def packages(python):
    return sorted(path.name for path in python.parents[1].glob("lib/*/site-packages/*"))


@pytest.mark.parametrize("framework", ["pipecat-oldest", "pipecat-newest", "livekit"])
def test_a_stock_bot_is_measured_by_one_command(framework, tmp_path, vendors, interruption):
    vendors.delay_s, python = 0.2, python_of(framework)
    before = packages(python)
    result = watch(framework, tmp_path, vendors, interruption)
    assert result.returncode == 0, result.stderr
    run = turnscope.open_run(tmp_path / "run")
    first, second = run.records
    heard = [start for start, _ in agent_sounds(run.folder / "call.wav", gap_ms=900)]
    assert heard == [first.greeting.start_ms, first.first_audio_ms, second.first_audio_ms]
    assert (first.outcome, set(first.barge_in.stages) >= {"vad", "decision", "drain"}) == (
        "interrupted",
        True,
    )
    assert (second.outcome, second.transcript.endswith(WORDS), second.reply) == ("answered", True, REPLY)
    # The LLM is asked before the tool and after it.
    stages, blocked_ms = second.stages, second.stages.get("app", 0)
    assert min(stages["llm"] + blocked_ms, stages["tool"], 2 * (stages["tts"] + blocked_ms)) >= 390
    assert stages["other"] < second.answer_ms / 4
    assert (bool(second.decision), second.framework_latency_ms > 0) == (True, True)
    assert len(lines_of(run.folder / "spans.jsonl")) == 2
    assert not [name for name in before if "turnscope" in name]
    assert (packages(python), files_holding("secret-of", run.folder)) == (before, [])


def test_smart_turns_wait_is_named_and_a_tool_that_times_out_ends(tmp_path, vendors):
    doubting = (
        "from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3 as Analyzer\n"
        'Analyzer._predict_endpoint = lambda *_: {"prediction": 0, "probability": 0.12}\n'
    )
    changes = {
        "API = {": f"{doubting}API = {{",
        "sleep(0.4)": "sleep(60)",
        "register_direct_function(find_table": "register_direct_function(find_table, timeout_secs=0.5",
    }
    result = watch(None, tmp_path, vendors, changes=changes)
    (record,) = turnscope.open_run(tmp_path / "run").records
    assert "Smart Turn judged it unfinished at 0.12" in record.decision
    assert (record.decision_setting, result.returncode) == ("SmartTurnParams.stop_secs=3", 1)
    (tool,) = [operation for operation in record.operations if operation.service == "tool"]
    assert (tool.status, record.error_kind, record.stages["tool"] >= 490) == ("failed", "timeout", True)


class EagerFlux(Vendors):
    """It guesses that a turn is over after 0.3 s of silence, and is sure after 1.3 s."""

    async def _flux(self, request):
        socket, quiet_s = web.WebSocketResponse(), None
        await socket.prepare(request)
        await socket.send_json({"type": "Connected", "request_id": "r", "sequence_id": 0})

        async def say(event):
            await socket.send_json({"type": "TurnInfo", "event": event, "transcript": WORDS, "words": []})

        async for message in socket:
            if message.type != WSMsgType.BINARY:
                continue
            audio = np.frombuffer(message.data, np.int16)
            if audio.max(initial=0) > 1000:
                if quiet_s is None:
                    await say("StartOfTurn")
                quiet_s = 0
            elif quiet_s is not None:
                before_s, quiet_s = quiet_s, quiet_s + len(audio) / 16_000
                for event, after_s in (("EagerEndOfTurn", 0.3), ("EndOfTurn", 1.3)):
                    if before_s < after_s <= quiet_s:
                        await say(event)
        return socket


def test_pipecats_own_speculation_is_read(tmp_path):
    imports = (
        "from pipecat.services.deepgram.flux.stt import DeepgramFluxSTTService as Flux\n"
        "from pipecat.turns.user_turn_strategies import EagerUserTurnStrategies\n"
    )
    with EagerFlux() as vendors:
        url = f"{vendors.url.replace('http', 'ws')}/v2/listen"
        flux = f'Flux(api_key="k", url="{url}", enable_eager_end_of_turn=True)'
        changes = {
            "API = {": f"{imports}API = {{",
            "stt = OpenAISTTService(": f"stt = {flux} or OpenAISTTService(",
            "tools=ToolsSchema([find_table])": "",
            VAD: f"{VAD}, user_turn_strategies=EagerUserTurnStrategies()",
        }
        result = watch(None, tmp_path, vendors, changes=changes)
    assert result.returncode == 0, result.stderr
    (record,) = turnscope.open_run(tmp_path / "run").records
    (llm,) = [operation for operation in record.operations if operation.service == "llm"]
    assert (record.speculation.hit, record.transcript, record.reply) == (True, WORDS, REPLY)
    # The LLM had finished while the service was still deciding.
    assert llm.end_ms < record.first_audio_ms and record.stages["other"] < record.answer_ms / 4


LISTENS = "import socket, time; held = socket.create_server(('127.0.0.1', {})); time.sleep(60)"


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("import os; os.environ['NO_SUCH_KEY']", ": KeyError: 'NO_SUCH_KEY'."),
        ("print('Set a key first'); raise SystemExit", "The bot exited with status 0: Set a key first."),
        ("import os; raise ValueError(os.environ['A_KEY'])", "ValueError: [hidden]."),
        (LISTENS.format(OTHER_PORT := free_port()), f"It listens on port {OTHER_PORT}: change --call."),
    ],
    ids=["crashes", "gives up", "quotes its key", "listens elsewhere"],
)
def test_a_bot_that_never_takes_the_call_gives_its_cause_last(program, cause, tmp_path):
    flags = ["--call", f"ws://127.0.0.1:{free_port()}", "--play", QUESTION.audio, "--start-timeout", 6]
    result = cli(
        "watch",
        *flags,
        "--out",
        tmp_path / "run",
        sys.executable,
        "-c",
        program,
        env={"A_KEY": "sk-12345678"},
    )
    assert (result.returncode, result.stderr.splitlines()[-1].endswith(cause)) == (2, True), result.stderr
    assert ("sk-1234" in result.stderr, (tmp_path / "run").exists()) == (False, False)


@pytest.mark.parametrize(
    ("framework", "changes", "cause"),
    [
        (None, {"await asyncio.sleep(0.4)": "os._exit(7)"}, "The bot exited with status 7"),
        (
            "livekit",
            {"    await session.start": "    {}['room']\n    await session.start"},
            "The bot crashed: KeyError: 'room'",
        ),
    ],
)
def test_a_bot_that_crashes_in_the_call_gives_its_cause_last(framework, changes, cause, tmp_path, vendors):
    result = watch(framework, tmp_path, vendors, changes=changes)
    assert (result.returncode, cause in result.stderr.splitlines()[-1]) == (2, True), result.stderr


def test_a_version_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "pipecat").mkdir()
    (tmp_path / "pipecat/__init__.py").touch()
    (tmp_path / "pipecat_ai-0.0.90.dist-info").mkdir()
    (tmp_path / "pipecat_ai-0.0.90.dist-info/METADATA").write_text("Name: pipecat-ai\nVersion: 0.0.90\n")
    result = cli("watch", "--out", tmp_path / "run", sys.executable, "-c", "import pipecat", cwd=tmp_path)
    assert (result.returncode, "cannot watch Pipecat 0.0.90" in result.stderr.splitlines()[-1]) == (2, True)


def test_a_tap_that_cannot_start_gives_its_real_cause_last(tmp_path):
    program = (
        "import _turnscope_taps.pipecat as tap\n"
        "def fail(*_): raise OSError('no room for the tap')\n"
        "tap.PipecatObserver.__init__ = fail\n"
        "import asyncio\n"
        "from pipecat.pipeline.pipeline import Pipeline\n"
        "from pipecat.pipeline.worker import PipelineWorker\n"
        "from pipecat.workers.runner import WorkerRunner\n"
        "async def main():\n"
        "    runner, worker = WorkerRunner(), PipelineWorker(Pipeline([]))\n"
        "    await runner.add_workers(worker)\n"
        "    await worker.stop_when_done()\n"
        "    await runner.run()\n"
        "asyncio.run(main())\n"
    )
    result = cli("watch", "--out", tmp_path / "run", sys.executable, "-c", program, cwd=tmp_path)
    assert (result.returncode, "no room for the tap" in result.stderr.splitlines()[-1]) == (2, True)


def test_the_taps_import_nothing_but_the_standard_library(tmp_path):
    program = (
        "import sys, _turnscope_taps.livekit, _turnscope_taps.pipecat_frames\n"
        "print(*{name.partition('.')[0] for name in sys.modules} - sys.stdlib_module_names)"
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    result = cli(
        "watch", "--out", tmp_path / "run", tmp_path / "bare/bin/python", "-c", program, cwd=tmp_path
    )
    imported = result.stdout.splitlines()[0].split()
    assert set(imported) == {"__main__", "__mp_main__", "_turnscope_taps", "sitecustomize"}


@pytest.mark.parametrize("framework", [None, "livekit"])
def test_a_watched_run_can_be_played_again_with_a_change(framework, tmp_path, vendors):
    vendors.delay_s = 0.3
    watch(framework, tmp_path, vendors)
    slower = ["--set", "tts.latency_ms=1500"]
    result = cli("replay", "--like", tmp_path / "run", *slower, "--out", tmp_path / "like")
    assert result.returncode == 0, result.stderr
    (real,), (like,) = (turnscope.open_run(tmp_path / name).records for name in ("run", "like"))
    assert (like.outcome, like.transcript, like.reply) == ("answered", real.transcript, real.reply)
    assert (like.stages["tts"] >= 1495, like.stages["tool"] >= 390) == (True, True)
    assert like.latency_ms > real.latency_ms - real.stages["tts"] + 1300
