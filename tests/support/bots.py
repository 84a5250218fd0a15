"""Running the example bots, and one more with a tool, a tracer provider and Pipecat's own framing."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.running import ROOT, need, wait_until
from tests.support.servers import free_port

TOOL_BOT = '''
import asyncio, sys
from fastapi import FastAPI, WebSocket
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pipecat.adapters.llm.schemas.tools_schema import ToolsSchema
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.serializers.protobuf import ProtobufFrameSerializer
import twilio_bot

provider = TracerProvider(resource=Resource({"service.name": "their-bot"}))
spans = ConsoleSpanExporter(out=open("spans.txt", "w"), formatter=lambda span: span.to_json(None) + "\\n")
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
app = FastAPI()

async def look_up(params):
    """Looks it up."""
    await asyncio.sleep(0.8)
    await params.result_callback({"found": True})

async def with_preamble(params):
    """Looks it up slowly."""
    await asyncio.sleep(1.8)
    await params.result_callback({"found": True})

@app.websocket("/{tool}")
async def answer(socket: WebSocket, tool: str):
    await socket.accept()
    context = LLMContext(tools=ToolsSchema([globals()[tool]]))
    await twilio_bot.talk(socket, ProtobufFrameSerializer(), 16000, context=context)

twilio_bot.serve(app)
'''


def with_python_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_bot(script, api_url, folder, before=()):
    """Gives its address. `before` is a command to run it under."""
    port = free_port()
    variables = {"PORT": str(port), "OPENAI_BASE_URL": api_url, "OPENAI_API_KEY": "secret-of-the-bot"}
    variables |= {"PYTHONPATH": with_python_path(ROOT / "examples"), "LOGURU_LEVEL": "ERROR"}
    command = [*map(str, before), sys.executable, str(script)]
    with (
        (folder / "bot.out").open("w") as out,
        subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=out) as bot,
    ):
        try:
            wait_until(lambda: is_listening(port) or bot.poll() is not None, 120)
            bot.url = f"ws://127.0.0.1:{port}"
            yield bot
        finally:
            bot.terminate()


# What Pipecat 1.0 called the same things.
_OLDER_NAMES = {
    "adapters.llm.schemas": "adapters.schemas",
    "pipeline.worker": "pipeline.task",
    "PipelineWorker": "PipelineTask",
    "workers.runner": "pipeline.runner",
    "WorkerRunner": "PipelineRunner",
    "SingleClient": "",
    "await runner.add_workers(worker)\n    await runner.run()": "await runner.run(worker)",
}


def python_of(framework):
    """The Python of one of the environments that tests/bots/install makes."""
    python = Path(os.environ.get("TURNSCOPE_BOTS", ROOT / ".tools/bots"), framework, "bin/python")
    need(python.exists(), f"the {framework} environment is missing: run tests/bots/install")
    return python


def example_bot(framework, folder, changes=None):
    """Writes that framework's example into `folder`, with `changes` to its text."""
    source = (
        ROOT / "examples" / ("livekit_agent.py" if framework == "livekit" else "pipecat_bot.py")
    ).read_text()
    for old, new in ((changes or {}) | (_OLDER_NAMES if framework == "pipecat-oldest" else {})).items():
        assert old in source, old
        source = source.replace(old, new)
    (folder / "bot.py").write_text(source)
    return folder / "bot.py"


def watch_call_command(framework, folder, api_url, changes=None):
    """What follows `watch` to call an example bot, with `changes` to its text, and the variables for it.

    With no `framework`, it is the Pipecat bot on our own Python.
    """
    port, stand_ins = free_port(), ROOT / "tests/bots/stand_ins"
    target = ["livekit"] if framework == "livekit" else [f"ws://127.0.0.1:{port}", "--protocol", "pipecat"]
    variables = {"PORT": str(port), "OPENAI_BASE_URL": api_url, "OPENAI_API_KEY": "secret-of-the-bot"}
    if framework:
        variables |= {"PYTHONPATH": with_python_path(stand_ins), "NLTK_DATA": str(stand_ins / "nltk_data")}
    python = python_of(framework) if framework else sys.executable
    return ["--call", *target, "--", python, example_bot(framework, folder, changes)], variables
