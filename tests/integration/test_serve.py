"""The official client against `serve`."""

import asyncio
import io
import signal
import subprocess
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import av
import numpy as np
import openai
import pytest

from tests.support import restaurant
from tests.support.running import BRIEF, QUESTION, SMALLEST, TURNSCOPE, cli, simulated_tool
from turnscope.config.loading import load_settings
from turnscope.core.dialogue import Token
from turnscope.core.failure import ServiceError
from turnscope.pipeline.providers.interfaces import LlmProvider
from turnscope.pipeline.stack import open_stack
from turnscope.server.app import serving
from turnscope.server.protocol import EventStream

HELLO = [{"role": "user", "content": [{"type": "text", "text": "Hello there"}]}]


@asynccontextmanager
async def client_of(*overrides, preset="sim", **services):
    async with (
        open_stack(load_settings(preset, None, [*BRIEF, *overrides])) as stack,
        serving(replace(stack, **services), 0) as url,
        openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client,
    ):
        yield client


async def test_chat_streams_or_not_and_counts_its_tokens():
    async with client_of("llm.reply=One two three.") as client:
        assert [model.id async for model in client.models.list()] == [
            f"simulated-{one}" for one in ("llm", "stt", "tts")
        ]
        whole = await client.chat.completions.create(model="any", messages=HELLO, max_tokens=2)
        options = {
            "stream": True,
            "stream_options": {"include_usage": True},
            "extra_headers": {"X-Request-Id": "mine"},
        }
        stream = await client.chat.completions.create(model="any", messages=HELLO, **options)
        *chunks, last, counts = [chunk async for chunk in stream]
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("One two", "length")
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["One", " two", " three."]
    assert (last.choices[0].finish_reason, counts.usage.prompt_tokens, counts.usage.completion_tokens) == (
        "stop",
        2,
        3,
    )
    assert stream.response.headers["X-Request-Id"] == "mine"


@pytest.mark.parametrize("layout", ["pcm", "wav", "mp3", "opus", "aac", "flac"])
async def test_speech_comes_whole_in_every_format(layout):
    async with client_of() as client:
        data = (
            await client.audio.speech.create(model="any", voice="any", input="a" * 30, response_format=layout)
        ).content
    if layout == "pcm":
        seconds = len(np.frombuffer(data, np.int16)) / 24000
    else:
        with av.open(io.BytesIO(data)) as container:
            seconds = sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))
    assert seconds == pytest.approx(2, abs=0.1)


async def test_real_models_hear_answer_and_speak():
    async with client_of(*SMALLEST, preset="fast") as client:
        heard = await client.audio.transcriptions.create(model="any", file=QUESTION.audio)
        messages = [{"role": "user", "content": heard.text}]
        reply = await client.chat.completions.create(model="any", messages=messages, max_completion_tokens=8)
        spoken = await client.audio.speech.create(
            model="any", voice="any", input="I am planning a trip to Italy."
        )
        events = await client.audio.transcriptions.create(
            model="any", file=("a.mp3", spoken.content), stream=True
        )
        assert "Italy" in [event async for event in events][-1].text
    assert "Rome" in heard.text
    assert reply.usage.completion_tokens == 8


class Scripted(LlmProvider):
    def __init__(self, fails):
        self.fails, self.closed = fails, asyncio.Event()

    async def respond(self, messages, request):
        try:
            yield Token("One")
            if self.fails:
                raise ServiceError("it broke")
            await asyncio.Event().wait()
        finally:
            self.closed.set()


async def test_a_client_that_goes_away_cancels_its_work():
    async with client_of("llm.timeout_ms=600000", llm=(llm := Scripted(fails=False))) as client:
        async with await client.chat.completions.create(model="any", messages=HELLO, stream=True) as stream:
            await anext(stream)
            assert not llm.closed.is_set()
        await asyncio.wait_for(llm.closed.wait(), 30)


async def test_a_write_to_a_client_that_has_just_gone_prints_nothing(monkeypatch, caplog):
    async def send(self, event):
        self._request.transport.close()
        raise ConnectionResetError

    monkeypatch.setattr(EventStream, "send", send)
    async with client_of() as client:
        with pytest.raises(openai.APIConnectionError):
            await client.chat.completions.create(model="any", messages=HELLO, stream=True)
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


async def test_a_failure_in_mid_stream_is_an_error_and_not_a_short_reply():
    async with client_of(llm=Scripted(fails=True)) as client:
        with pytest.raises(openai.APIError, match="it broke"):
            [_ async for _ in await client.chat.completions.create(model="any", messages=HELLO, stream=True)]


async def test_bad_requests_and_failures_have_their_own_statuses():
    async with client_of("llm.failure_rate=1") as client:
        with pytest.raises(openai.InternalServerError, match="simulated failure"):
            await client.chat.completions.create(model="any", messages=HELLO, stream=True)
        with pytest.raises(openai.BadRequestError, match="messages"):
            await client.chat.completions.create(model="any", messages=[{"role": "tool", "content": 5}])
        with pytest.raises(openai.BadRequestError, match="the upload"):
            await client.audio.transcriptions.create(model="any", file=("a.wav", b"not audio"))
        with pytest.raises(openai.PermissionDeniedError):
            await client.models.list(extra_headers={"Origin": "https://example.com"})


def as_a_background_job():
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def test_the_command_serves_on_loopback_until_it_is_stopped():
    command = [TURNSCOPE, "serve", "--preset", "sim", "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=as_a_background_job
    ) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            assert (
                openai.OpenAI(base_url=url, api_key="none").models.retrieve("simulated-llm").id
                == "simulated-llm"
            )
            taken = cli("serve", "--preset", "sim", "--port", url.split(":")[2].removesuffix("/v1"))
            assert (taken.returncode, "another --port" in taken.stderr) == (2, True)
            server.send_signal(signal.SIGTERM)
            assert server.wait(30) == 0
            assert f"LIVEKIT_INFERENCE_URL={url}" in server.stderr.read()
        finally:
            server.kill()


async def test_a_history_with_a_tool_call_is_taken():
    call = {"id": "t", "type": "function", "function": {"name": "hours", "arguments": "{}"}}
    history = [
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "t", "content": "Nine to five"},
    ]
    async with client_of() as client:
        answer = await client.chat.completions.create(model="any", messages=history)
    assert (answer.choices[0].message.content, answer.usage.prompt_tokens) == ("Fine.", 5)


@pytest.mark.parametrize("route", ["/chat/completions", "/audio/speech"])
@pytest.mark.parametrize("value", ["[" * 100_000 + "]" * 100_000, "9" * 4400], ids=["deep", "huge"])
async def test_json_past_the_limits_is_a_bad_request(route, value):
    async with client_of() as client:
        with pytest.raises(openai.BadRequestError, match=r"nested more than|too large"):
            await client.post(route, cast_to=object, content=f'{{"input": {value}}}'.encode())


def offer(*names):
    days = {"type": "object", "properties": {"day": {"enum": ["Friday"]}}, "required": ["day"]}
    return [{"type": "function", "function": {"name": name, "parameters": days}} for name in names]


async def test_a_clients_tools_are_called_streamed_or_not_and_then_it_answers():
    both = [*simulated_tool("hours", 0), *simulated_tool("menu", 0)]
    async with client_of(*both) as client:
        ask = partial(client.chat.completions.create, model="any", tools=offer("hours", "menu"))
        async with client.chat.completions.stream(**ask.keywords, messages=HELLO) as stream:
            (called,) = (await stream.get_final_completion()).choices
        calls = called.message.tool_calls
        results = [{"role": "tool", "tool_call_id": call.id, "content": "Open"} for call in calls]
        (answer,) = (await ask(messages=[*HELLO, called.message, *results])).choices
        (chosen,) = (await ask(messages=HELLO, tool_choice=offer("menu")[0])).choices
        (single,) = (await ask(messages=HELLO, parallel_tool_calls=False)).choices
        (refused,) = (await ask(messages=HELLO, tool_choice="none")).choices
        with pytest.raises(openai.BadRequestError, match="not in tools"):
            await ask(messages=HELLO, tool_choice=offer("other")[0])
    assert [(call.function.name, call.function.arguments) for call in calls] == [
        (name, '{"day": "Friday"}') for name in ("hours", "menu")
    ]
    assert (called.finish_reason, answer.finish_reason) == ("tool_calls", "stop")
    assert answer.message.content == refused.message.content == "Fine."
    assert [call.function.name for one in (chosen, single) for call in one.message.tool_calls] == [
        "menu",
        "hours",
    ]


async def test_the_settings_tools_run_in_the_server_for_a_client_that_has_none():
    restaurant.BOOKINGS.clear()
    async with client_of(*restaurant.BOOK) as client:
        (choice,) = (await client.chat.completions.create(model="any", messages=HELLO)).choices
    assert (choice.message.content, choice.message.tool_calls, restaurant.BOOKINGS) == ("Fine.", None, [1])
