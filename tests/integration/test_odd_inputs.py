"""Inputs that are rare, and must still give a result or one message."""

import json
import shutil
import tomllib

import aiohttp
import pytest

from tests.support.running import BRIEF, cli, lines_of, replay_arguments, set_flags, simulated_tool
from turnscope.browser.page_server import serving_page


def test_config_writes_a_null_that_toml_lacks():
    tool = simulated_tool("x", 10, result='{"a": [null]}')
    hosted = ["llm.provider=openai", "llm.parameters.stop=null"]
    result = cli("config", "--preset", "sim", *set_flags([*tool, *hosted]))
    assert json.loads(tomllib.loads(result.stdout)["tools"]["x"]["result"]) == {"a": [None]}
    remedy = """Add --set 'llm.parameters={"stop": null}'"""
    assert (result.returncode, remedy in result.stdout, remedy in result.stderr) == (0, True, True)


def test_a_watch_folder_with_one_call_plays_it_or_says_that_it_has_no_audio(tmp_path):
    call = tmp_path / "watch/call-1"
    cli(*replay_arguments(call))
    stored = json.loads((call / "run.json").read_text()) | {"command": "watch", "subject": "watched_bot"}
    (call / "run.json").write_text(json.dumps(stored))

    def replay(name):
        return cli("replay", call.parent, "--preset", "sim", "--out", tmp_path / name, *set_flags(BRIEF))

    # An earlier version's folder has no run.json of its own.
    assert (replay("bare").returncode, len(lines_of(tmp_path / "bare/turns.jsonl"))) == (0, 1)
    shutil.copy(call / "run.json", call.parent)
    assert replay("described").returncode == 0
    (call / "call.wav").unlink()
    refusal = replay("silent")
    assert (refusal.returncode, "without audio" in refusal.stderr) == (2, True)
    assert "watch --record" in refusal.stderr


@pytest.mark.parametrize("greeting", ['{"type": "hello", "rate": 1e999}', "[" * 5000, '{"type": "hello"}'])
async def test_a_page_with_a_senseless_greeting_is_turned_away_quietly(greeting, caplog):
    async with (
        serving_page(0, False, print) as server,
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{server.url}call", origin=server.url.rstrip("/")) as socket,
    ):
        await socket.send_str(greeting)
        assert (await socket.receive()).data == aiohttp.WSCloseCode.OK
    assert not [record for record in caplog.records if record.exc_info]
