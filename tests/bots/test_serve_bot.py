"""A stock bot on Deepgram, OpenAI and Cartesia, against `serve`, with no keys."""

import asyncio
import re

import turnscope
from tests.support.bots import watch_call_command
from tests.support.running import QUESTION, cli
from turnscope.config.loading import load_settings
from turnscope.pipeline.stack import open_stack
from turnscope.server.addresses import directions
from turnscope.server.app import serving

DELAYS = {"stt": 150, "llm": 200, "tts": 120}
REPLY = "Half past seven."
IMPORTS = """\
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.services.deepgram.stt import DeepgramSTTService
"""


def call_bot(url, folder):
    """The example bot is given the addresses and the variables that `serve` prints, and nothing else."""
    told = directions(url)
    stt, tts = (re.search(rf"{name}Service\(.*(?=\))", told)[0] for name in ("DeepgramSTT", "CartesiaTTS"))
    changes = {
        "API = {": f"{IMPORTS}API = {{",
        "stt = OpenAISTTService(": f'stt = {stt}, api_key=os.environ["DEEPGRAM_API_KEY"]) or dict(',
        "OpenAITTSService(**API)": f'{tts}, api_key=os.environ["CARTESIA_API_KEY"], voice_id="any")',
        'await worker.queue_frame(TTSSpeakFrame("Hello, how can I help?"))': "pass",
    }
    call, variables = watch_call_command(None, folder, url, changes)
    flags = ["--play", QUESTION.audio, "--out", folder / "run"]
    return cli("watch", *flags, *call, env=variables | dict(re.findall(r"\b([A-Z_]+)=(\S+)", told)))


async def test_a_bot_with_the_printed_addresses_shows_the_delays_that_were_set(tmp_path):
    overrides = [f"llm.reply={REPLY}", *(f"{name}.latency_ms={ms}" for name, ms in DELAYS.items())]
    async with open_stack(load_settings("sim", None, overrides)) as stack, serving(stack, 0) as url:
        result = await asyncio.to_thread(call_bot, url, tmp_path)
    assert result.returncode == 0, result.stderr
    (record,) = turnscope.open_run(tmp_path / "run").records
    assert (record.outcome, record.reply) == ("answered", REPLY)
    assert record.transcript.startswith("(simulated transcript")
    assert [call.status for call in record.tool_calls] == ["ok"]
    # The LLM is asked before the tool and after it. A busy machine only adds to these.
    assert record.stages["llm"] >= 2 * DELAYS["llm"] - 20
    assert record.stages["vad"] + record.stages["stt"] >= 200 + DELAYS["stt"]
    assert record.stages["chunk"] + record.stages["tts"] >= DELAYS["tts"] - 20
