"""Marked words, keys and passwords go into every input, tool, header and error. Where do they come out?"""

import asyncio
import json
import re
import shutil
import sys

import numpy as np
import pytest
import soundfile
from aiohttp import web
from aiohttp.test_utils import TestServer

import turnscope
from tests.support.recordings import ASK, THANKS
from tests.support.running import BRIEF, QUESTION, cli, set_flags
from tests.support.servers import CannedServer, stream_of
from tests.support.virtual_time import virtual_time

WORD, SECRET = "zebedee", "s3cr3t"
VARIABLES = {
    "CRM_API_KEY": f"crm-{SECRET}-key",
    "DATABASE_URL": f"postgresql://app:{SECRET}-db@db/crm",
    "BROKER": f"amqp://app:{SECRET}%2Fmq@mq//",
    "TRUNK": f"sip:app:{SECRET}-sip@pbx",
    "LLM_LOGIN": f"llm-{SECRET}-key",
    "OTEL_EXPORTER_OTLP_HEADERS": f"x-tenant={SECRET}-otlp",
    "OTEL_RESOURCE_ATTRIBUTES": f"team=voice,db=redis://:{SECRET}-resource@cache",
}
TOOLS = f"""
import os, subprocess, sys
from dotenv import dotenv_values, load_dotenv

print("imported with", os.environ["CRM_API_KEY"])

def all_it_knows(who):
    load_dotenv("later.env")
    names = ("CRM_API_KEY", "DATABASE_URL", "BROKER", "TRUNK", "LATER_SECRET")
    known = [*map(os.environ.get, names), dotenv_values()["DOTENV_TOKEN"]]
    return f"{{who}}: {{known}}, {SECRET}-db, {SECRET}/mq, mysql://me:{SECRET}-literal@db"

def find(who, key):
    print(all_it_knows(who))
    subprocess.run([sys.executable, "-c", "print('a child')"])
    return all_it_knows(who)

def book(who, key):
    raise LookupError(all_it_knows(who))
"""
TOOL = f"""
[tools.NAME]
description = "Takes crm-{SECRET}-key."
function = "marked_tools:NAME"
parameters.type = "object"
parameters.required = ["who", "key"]
parameters.properties.who = {{type = "string", examples = ["Mr {WORD}"]}}
parameters.properties.key = {{type = "string", examples = ["crm-{SECRET}-key"]}}
"""
# It tells of trouble with a key that `watch` never sees.
BOT = f"""
import importlib, os
os.environ["OWN_API_KEY"] = "{SECRET}" + "-of-the-bot"
link = importlib.import_module("_turnscope_taps.link")
link.report_alone("no room for " + os.environ["OWN_API_KEY"] + " at " + os.environ["DATABASE_URL"], False)
"""


class Planted:
    """Runs commands in one folder, and searches all that they leave."""

    def __init__(self, folder, collector):
        self.folder, self.collector, self.printed = folder, collector, ""
        self._inputs = set(folder.rglob("*"))

    def run(self, name, *arguments, status=1, junit=True):
        flags = ["--out", name, "--junit", f"{name}.xml", "--markdown", f"{name}.md"] * junit
        split = arguments.index("--") if "--" in arguments else len(arguments)
        result = cli(*arguments[:split], *flags, *arguments[split:], cwd=self.folder)
        assert result.returncode == status, result.stdout + result.stderr
        self.printed += result.stdout + result.stderr
        return result

    def holding(self, mark):
        made = (path for path in set(self.folder.rglob("*")) - self._inputs if path.is_file())
        places = {str(path.relative_to(self.folder)): path.read_bytes() for path in made}
        places |= {f"sent {at} {path}": body for at, (path, _, body) in enumerate(self.collector.posts)}
        places["printed"] = self.printed.encode()
        return sorted(name for name, held in places.items() if mark.encode() in held.lower())

    def check(self, words_kept=True):
        assert self.holding(SECRET) == []
        with_words = self.holding(WORD)
        assert [name for name in with_words if re.search(r"spans\.jsonl$|\.xml$|^sent ", name)] == []
        # Otherwise nothing was planted, or nothing was searched.
        assert bool(with_words) >= words_kept


@pytest.fixture
def planted(tmp_path, monkeypatch, collector):
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "PYTHONDONTWRITEBYTECODE": "1"}
    for name, value in (VARIABLES | settings).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    shutil.copy(QUESTION.audio, clip := tmp_path / f"{WORD}{QUESTION.audio.suffix}")
    (tmp_path / "calls").mkdir()
    sides = np.zeros((len(ASK) + len(THANKS) + 32_000, 2))
    sides[8000 : 8000 + len(ASK), 0], sides[-8000 - len(THANKS) : -8000, 1] = ASK, THANKS
    soundfile.write(tmp_path / f"calls/{WORD}-1.wav", sides, 16_000)
    files = {
        ".env": f"DOTENV_TOKEN={SECRET}-dotenv\n",
        "later.env": f"LATER_SECRET={SECRET}-later\n",
        "marked_tools.py": TOOLS,
        "agent.toml": "".join(TOOL.replace("NAME", name) for name in ("find", "book")),
        "call.toml": f'[[turn]]\naudio = "{clip.name}"\ntext = "I am {WORD}."\n',
        "prompts.txt": f"I am {WORD}.\n",
        f"calls/{WORD}-2.wav": "no audio",
        "bot.py": BOT,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return Planted(tmp_path, collector)


@pytest.fixture
def refusing():
    """Quotes the caller, and all that it was sent."""
    with CannedServer() as server:
        quoted = f"{WORD}, llm-{SECRET}-key, {SECRET}-header, {SECRET}-query, {SECRET}-param"
        server.status, server.body = 400, json.dumps({"error": {"message": quoted}}).encode()
        server.base_url = f"{server.url}/v1?key={SECRET}-query"
        yield server


def agent(*more):
    says = [
        f"llm.reply=Hello {WORD}, use crm-{SECRET}-key now.",
        f"llm.system_prompt=Use {VARIABLES['BROKER']}",
    ]
    return ["call.toml", "--preset", "sim", "--config", "agent.toml", *set_flags([*BRIEF, *says, *more])]


def hosted(server, service):
    keys = ["provider=openai", "model=m", f"base_url={server.base_url}", "api_key_env=LLM_LOGIN"]
    keys += [f"headers.X-Session={SECRET}-header", f"parameters.user_token={SECRET}-param"]
    return [f"{service}.{key}" for key in keys]


def test_our_own_agent_and_its_stored_runs(planted, refusing):
    printing = planted.run("tools", "replay", *agent(), "--json")
    assert json.loads(printing.stdout)["command"] == "replay"
    assert "imported with [hidden]" in printing.stderr
    planted.run("refused", "replay", *agent(*hosted(refusing, "tts")))
    planted.run(
        "sweep", "sweep", *agent(), "--vary", "turn.silence_ms=400,500", "--out", "sweep", junit=False
    )
    for folder in ("tools", "refused"):
        planted.run("", "report", folder, "--junit", f"{folder}-again.xml", "--json", junit=False)
        planted.run("", "export", folder, "--zipkin", planted.collector.url, junit=False, status=0)
    planted.run("", "compare", "tools", "refused", junit=False, status=3)
    planted.run("", "config", *agent(*hosted(refusing, "tts"))[1:], junit=False, status=0)
    planted.run("", "replay", VARIABLES["DATABASE_URL"], junit=False, status=2)
    planted.check()
    assert {"/v1/traces", "/v1/metrics", "/api/v2/spans"} == {path for path, _, _ in planted.collector.posts}
    assert "a tool raised an exception" in (planted.folder / "tools/spans.jsonl").read_text()
    assert "1 turn failed: a tool raised an exception" in (planted.folder / "tools.xml").read_text()
    planted.run("", "export", "refused", "--trace-text", junit=False, status=0)
    assert WORD.encode() in planted.collector.posts[-1][2] and not planted.holding(SECRET)


def test_load_whose_tools_run_and_print_in_other_processes(planted, refusing):
    result = planted.run("load", "load", *agent(*hosted(refusing, "tts")), "--calls", 1, "--json")
    assert (json.loads(result.stdout)["command"], "a child" in result.stderr) == ("load", True)
    planted.check()


def test_probes(planted, refusing, chat_server):
    chat_server.scripts = [stream_of(f"Hello {WORD}, use crm-{SECRET}-key now.")]
    asked = ["--model", "m", "--api-key-env", "LLM_LOGIN", "--header", f"X-Session={SECRET}-header"]
    asked += ["--param", f"user_token={SECRET}-param", "--requests", 1]
    prompts = ["--prompts", "prompts.txt"]
    planted.run("good", "probe", "llm", "--base-url", chat_server.url, *asked, *prompts, status=0)
    for kind, inputs in (("llm", prompts), ("tts", prompts), ("stt", ["call.toml"])):
        planted.run(kind, "probe", kind, "--base-url", refusing.base_url, *asked, *inputs)
    planted.check()


async def test_calls_to_an_agent_that_quotes_them_as_it_hangs_up(planted):
    async def answer(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await asyncio.sleep(0.5)
        quoted = f"{WORD} {request.headers['X-Session']} {request.query['key']} {SECRET}-param"
        await socket.close(code=1011, message=quoted.encode())
        return socket

    app = web.Application()
    app.router.add_get("/", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        url = f"ws://me:{SECRET}-login@127.0.0.1:{server.port}/?key={SECRET}-query"
        flags = ["call.toml", "--header", f"X-Session={SECRET}-header", "--param", f"token={SECRET}-param"]
        await asyncio.to_thread(planted.run, "call", "call", url, *flags)
        both = ["versus", url, url, "--play", "call.toml", "--rounds", 1, "--out", "versus", "--", *flags[1:]]
        await asyncio.to_thread(planted.run, "", *both, junit=False, status=2)
    planted.check()


def test_recordings_named_after_their_callers(planted):
    planted.run("one", "analyze", f"calls/{WORD}-1.wav", status=0)
    planted.run("all", "analyze", "calls")
    planted.check()


def test_a_watched_bot_that_loads_a_key_of_its_own(planted):
    planted.run("watch", "watch", "--", sys.executable, "bot.py", status=2)
    planted.check(words_kept=False)
    assert "no room for [hidden] at postgresql://db/crm" in planted.printed


def test_the_python_api(planted, monkeypatch):
    monkeypatch.chdir(planted.folder)
    monkeypatch.setenv("LATER_SECRET", "")
    monkeypatch.delenv("LATER_SECRET")
    monkeypatch.setattr(sys, "path", list(sys.path))
    with virtual_time():
        run = turnscope.replay("call.toml", preset="sim", config="agent.toml", out="run")
    del sys.modules["marked_tools"]
    with pytest.raises(turnscope.InputError) as refusal:
        turnscope.open_run(VARIABLES["TRUNK"])
    planted.printed = f"{run!r} {refusal.value}"
    planted.check()
