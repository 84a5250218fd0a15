"""A stock bot on Deepgram, OpenAI and Cartesia, against `serve`, with no keys."""

import re
import subprocess

import turnscope
from tests.support.bots import watch_call_command
from tests.support.running import QUESTION, TURNSCOPE, cli, set_flags

DELAYS = {"stt": 150, "llm": 300, "tts": 120}
REPLY = "Half past seven."
IMPORTS = """\
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.services.deepgram.stt import DeepgramSTTService
"""


def test_a_bot_with_the_printed_addresses_shows_the_delays_that_were_set(tmp_path):
    settings = [f"llm.reply={REPLY}", *(f"{name}.latency_ms={ms}" for name, ms in DELAYS.items())]
    command = [TURNSCOPE, "serve", "--preset", "sim", "--port", "0", *set_flags(settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url, told = server.stdout.readline().strip(), ""
            while "Others" not in told:
                told += (line := server.stderr.readline())
                assert line, told
            stt, tts = (
                re.search(rf"{name}Service\(.*(?=\))", told)[0] for name in ("DeepgramSTT", "CartesiaTTS")
            )
            changes = {
                "API = {": f"{IMPORTS}API = {{",
                "stt = OpenAISTTService(": f'stt = {stt}, api_key=os.environ["DEEPGRAM_API_KEY"]) or dict(',
                "OpenAITTSService(**API)": f'{tts}, api_key=os.environ["CARTESIA_API_KEY"], voice_id="any")',
            }
            call, variables = watch_call_command(None, tmp_path, url, changes)
            variables |= dict(re.findall(r"\b([A-Z_]+)=(\S+)", told))
            flags = ["--play", QUESTION.audio, "--out", tmp_path / "run", "--set", "caller.greeting_ms=20000"]
            result = cli("watch", *flags, *call, env=variables)
        finally:
            server.kill()
    assert result.returncode == 0, result.stderr
    (record,) = turnscope.open_run(tmp_path / "run").records
    assert (record.outcome, record.reply, record.greeting is not None) == ("answered", REPLY, True)
    assert record.transcript.startswith("(simulated transcript")
    assert [call.status for call in record.tool_calls] == ["ok"]
    # The LLM is asked before the tool and after it. A busy machine only adds to each.
    for name, least_ms in (DELAYS | {"llm": 2 * DELAYS["llm"]}).items():
        assert record.stages[name] >= least_ms - 20, record.stages
