"""`call`, against an agent that answers at fixed times."""

import asyncio
import base64
import json

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import turnscope
from tests.support.running import (
    QUESTION,
    agent_sounds,
    cli,
)
from tests.support.servers import free_port
from turnscope.caller.codecs import to_ulaw

QUICK = {"caller.greeting_ms": 500, "caller.reply_end_ms": 900}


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
            stream = {"streamSid": event.get("streamSid")}
            at_ms = int(event.get("media", {}).get("timestamp", -1))
            for name in {2400: ["first", "second", "third"], 6000: ["last"]}.get(at_ms, []):
                await socket.send_json({"event": "media", "media": {"payload": audio}, **stream})
                await socket.send_json({"event": "mark", "mark": {"name": name}, **stream})
            if at_ms == 3900:
                await socket.send_json({"event": "clear", **stream})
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
