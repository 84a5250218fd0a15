"""`watch --call auto` on bots that are started as the frameworks' templates start them."""

import json
import sys

import turnscope
from tests.support.bots import example_bot, python_of
from tests.support.running import QUESTION, ROOT, cli
from tests.support.servers import free_port

RUNNER_BOT = """
import json, os, psutil
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators import llm_response_universal as turns
from pipecat.runner.run import main
from pipecat.runner.utils import create_transport
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.websocket.fastapi import FastAPIWebsocketParams
from pipecat.workers.runner import WorkerRunner

# Loaded first, so that even a busy machine is ready for the question.
api = {"api_key": "none", "base_url": os.environ["OPENAI_BASE_URL"]}
user, assistant = turns.LLMContextAggregatorPair(
    LLMContext(), user_params=turns.LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer())
)
stt, llm, tts = OpenAISTTService(**api), OpenAILLMService(**api), OpenAITTSService(**api)

async def bot(arguments):
    params = lambda: FastAPIWebsocketParams(audio_in_enabled=True, audio_out_enabled=True)
    transport = await create_transport(arguments, {"daily": params, "TRANSPORT": params})
    with open("bound.json", "w") as bound:
        json.dump([one.laddr.ip for one in psutil.Process().net_connections()], bound)
    worker = PipelineWorker(Pipeline([transport.input(), stt, user, llm, tts, transport.output(), assistant]))
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()

main()
"""


def call(folder, vendors, *command):
    """Gives how the bot was called, once its one turn is known to have been answered and split."""
    vendors.reply = "Yes, we do."
    flags = ["--play", QUESTION.audio, "--out", folder / "run", "--budget", "failures=0"]
    flags += ["--set", "caller.greeting_ms=2500", "--set", "caller.reply_end_ms=1000"]
    variables = {"OPENAI_BASE_URL": f"{vendors.url}/v1", "PYTHONPATH": str(ROOT)}
    result = cli("watch", "--call", "auto", *flags, "--", *command, cwd=folder, env=variables)
    assert result.returncode == 0, result.stderr
    run = turnscope.open_run(folder / "run")
    assert [(record.outcome, "llm" in record.stages) for record in run.records] == [("answered", True)]
    assert list(run.manifest.settings["budget"]) == ["failures"]
    return run.manifest.settings["call"]


def test_a_runners_phone_bot_needs_no_flag_and_no_carriers_key(tmp_path, vendors):
    (tmp_path / "bot.py").write_text(RUNNER_BOT.replace("TRANSPORT", "twilio"))
    port = free_port()
    called = call(tmp_path, vendors, sys.executable, "bot.py", "--port", port)
    assert (called["protocol"], called["base_url"]) == ("twilio", f"ws://127.0.0.1:{port}/ws")


def test_a_runners_web_bot_in_a_package_is_called_on_loopback_alone(tmp_path, vendors):
    (tmp_path / "desk").mkdir()
    (tmp_path / "desk/__main__.py").write_text(RUNNER_BOT.replace("TRANSPORT", "webrtc"))
    called = call(tmp_path, vendors, sys.executable, "-m", "desk", "--port", free_port())
    assert called["protocol"] == "webrtc"
    assert set(json.loads((tmp_path / "bound.json").read_text())) <= {"127.0.0.1", "::1"}


def test_an_agent_on_worker_options_runs_its_main_block(tmp_path, vendors):
    changes = {
        "server = AgentServer()": "",
        "@server.rtc_session()": "",
        'await session.say("Hello, how can I help?")': "",
        "instructions=PROMPT, tools=[find_table]": "instructions=set_in_main",
        "cli.run_app(server)": "from livekit.agents import WorkerOptions\n"
        "    set_in_main = PROMPT\n"
        "    cli.run_app(WorkerOptions(entrypoint_fnc=answer))",
    }
    agent = example_bot("livekit", tmp_path, changes)
    assert call(tmp_path, vendors, python_of("livekit"), agent, "dev") == {"protocol": "livekit"}


def test_a_watch_that_saw_no_call_misses_its_budgets(tmp_path):
    result = cli("watch", "--budget", "failures=0", "--out", tmp_path, sys.executable, "-c", "")
    assert (result.returncode, "not measured" in result.stdout) == (1, True)
