"""The Realtime protocol: a conversation, a voice, and a transcriber."""

import asyncio
from contextlib import aclosing
from unittest.mock import patch

import aiohttp
import pytest

from tests.pipeline.test_probe_audio import probe
from tests.support.running import QUESTION, barge_in, play, wait_until
from tests.support.vendors.sockets import REPLY, WORDS
from turnscope.config.loading import load_settings
from turnscope.core.dialogue import Request
from turnscope.core.failure import ServiceError
from turnscope.core.notices import Notice
from turnscope.pipeline.service_settings import Setup

pytestmark = pytest.mark.usefixtures("no_leaks")
COMPLAINT = {"type": "error", "error": {"type": "server_error", "message": "A hiccup", "event_id": "other"}}


def at(vendors, section):
    return [f"{section}.provider=openai", f"{section}.base_url={vendors.url}/v1"]


async def test_a_barge_in_cuts_the_item_that_was_playing_and_an_error_costs_no_session(tmp_path, vendors):
    vendors.realtime_items, vendors.realtime_preface = 5, [COMPLAINT]
    with pytest.warns(Notice, match="A hiccup"):
        run = await play(tmp_path, [QUESTION, barge_in(600)], at(vendors, "realtime"))
    assert [record.outcome for record in run.records] == ["interrupted", "answered"]
    assert (len(vendors.requests), set(vendors.realtime_errors) - {"response_cancel_not_active"}) == (
        1,
        set(),
    )
    (cut,) = vendors.sent("type", "conversation.item.truncate")
    deleted = [one["item_id"] for one in vendors.sent("type", "conversation.item.delete")]
    said, _ = vendors.realtime_said.values()
    later = said[said.index(cut["item_id"]) + 1 :]
    assert deleted == later[: len(deleted)] != []


async def test_an_incomplete_reply_fails_and_a_prompt_nobody_hears_is_deleted(tmp_path, vendors):
    idle = {"response_id": "idle", "item_id": "unheard", "delta": "AAAA"}
    vendors.realtime_status = "incomplete"
    vendors.realtime_preface = [
        {"type": "response.output_audio.delta", **idle},
        {"type": "response.done", "response": {"id": "idle", "status": "completed"}},
        {"type": "conversation.item.input_audio_transcription.failed", "error": {"message": "Too noisy"}},
    ]
    with pytest.warns(Notice, match="no transcript.*Too noisy"):
        (record,) = (await play(tmp_path, [QUESTION], at(vendors, "realtime"))).records
    assert (record.error_kind, "incomplete: content_filter" in record.error) == ("refused", True)
    assert vendors.sent("type", "conversation.item.delete")[0]["item_id"] == "unheard"


async def test_a_realtime_model_is_the_voice_once_the_speech_route_is_gone(tmp_path, vendors, monkeypatch):
    vendors.after_shutdowns = True
    overrides = [*at(vendors, "tts"), "tts.protocol=openai-realtime", f"llm.reply={REPLY}"]
    first, second = (await play(tmp_path, [QUESTION, barge_in(500)], overrides)).records
    assert (first.outcome, second.outcome, second.heard_text) == ("interrupted", "answered", REPLY)
    assert (vendors.requests[0].query["model"], vendors.realtime_errors) == ("gpt-realtime-2.1-mini", [])


async def test_a_cancelled_piece_is_cancelled_at_the_server_and_none_of_it_joins_the_next(vendors):
    voice = load_settings("sim", None, [*at(vendors, "tts"), "tts.model=gpt-realtime-2.1"]).tts.build(
        Setup(None)
    )
    async with aclosing(voice.speak("On and on " * 30, Request("a" * 32))) as blocks:
        await anext(blocks)
    vendors.realtime_items, vendors.realtime_preface = 3, [COMPLAINT]
    assert sum([len(block) async for block in voice.speak("Fifteen letters", Request("b" * 32))]) == 16_000
    vendors.realtime_status = "incomplete"
    with pytest.raises(ServiceError, match="content_filter"):
        _ = [block async for block in voice.speak("Fifteen letters", Request("c" * 32))]
    await voice.close()
    assert [one["response_id"] for one in vendors.sent("type", "response.cancel")] == list(
        vendors.realtime_said
    )[:1]


async def test_an_idle_session_answers_pings_and_a_refusal_is_quoted(vendors):
    voice = load_settings("sim", None, [*at(vendors, "tts"), "tts.model=gpt-realtime-2.1"]).tts.build(
        Setup(None)
    )
    vendors.fault = "refuse"
    with pytest.raises(ServiceError, match=r"HTTP 401 .*Invalid key"):
        await anext(voice.speak("Fifteen letters", Request("a" * 32)))
    vendors.fault = None
    await voice.warm_up()
    with patch.object(aiohttp.ClientWebSocketResponse, "pong") as pong:
        await asyncio.to_thread(vendors.ping_sockets)
        await asyncio.to_thread(wait_until, lambda: pong.called)
    await voice.close()
    assert pong.call_count == 1


@pytest.mark.parametrize(
    ("model", "hint", "server_vad", "in_url"),
    [
        ("gpt-live-transcribe", {"languages": ["en"]}, False, False),
        ("gpt-realtime-whisper", {"language": "en"}, False, False),
        ("Systran/faster-whisper-small", {"language": "en"}, True, True),
    ],
)
async def test_each_transcription_model_is_asked_as_it_is_documented(
    vendors, model, hint, server_vad, in_url
):
    assert (await probe("stt", vendors, protocol="openai-realtime", model=model)).text == WORDS
    heard = vendors.sent("session")[0]["session"]["audio"]["input"]
    assert (heard["transcription"], bool(heard["turn_detection"])) == ({"model": model, **hint}, server_vad)
    assert ("model" in vendors.requests[0].query) == in_url


async def test_the_probe_takes_the_beta_names_of_events_and_outlives_an_error(vendors):
    beta = {"type": "response.audio_transcript.delta", "delta": "So. "}
    vendors.realtime_preface = [COMPLAINT, beta]
    assert (await probe("realtime", vendors)).text == f"So. {REPLY[:40]}"


@pytest.mark.parametrize("finalize", [False, True])
async def test_flux_is_probed_on_its_own_route(vendors, finalize):
    flags = {"base_url": vendors.url, "model": "flux-general-multi", "language": "es", "finalize": finalize}
    record = await probe("stt", vendors, **flags)
    assert (record.text, record.forced, record.first_partial_ms > 0) == (WORDS, False, True)
    assert (vendors.requests[0].path, vendors.requests[0].query["language_hint"]) == ("/v2/listen", "es")
    assert len(vendors.sent("type", "ForceEndTurn")) == finalize
