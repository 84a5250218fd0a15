"""Speech from /audio/speech is played at a rate that is known, or not at all."""

from unittest.mock import Mock

import pytest

from tests.support.servers import CannedServer
from tests.support.vendors.openai_routes import wav_header
from tests.support.vendors.sockets import tone
from turnscope.core.dialogue import Request
from turnscope.core.failure import ServiceError
from turnscope.net.openai.address import SpeechEndpoint
from turnscope.net.openai.speech import SpeechClient


async def spoken_ms(server, **settings):
    client = SpeechClient(SpeechEndpoint(base_url=f"{server.url}/v1", model="m", **settings))
    try:
        return sum([len(block) async for block in client.speak("Fifteen letters", Request("a" * 32))]) / 16
    finally:
        await client.close()


@pytest.mark.parametrize(("settings", "layout"), [({}, "wav"), ({"sample_rate": 22_050}, "pcm")])
async def test_a_server_with_a_rate_of_its_own_is_heard_at_the_right_speed(vendors, settings, layout):
    vendors.speech_rate = 22_050
    assert await spoken_ms(vendors, **settings) == pytest.approx(1000, abs=1)
    assert vendors.messages[0]["response_format"] == layout


async def test_bare_pcm_of_an_unknown_rate_fails_with_the_remedy():
    with CannedServer() as server:
        server.body = tone(1, 22_050)
        with pytest.raises(ServiceError, match=r"tts\.sample_rate"):
            await spoken_ms(server)


async def test_the_headers_of_a_stream_of_wav_files_are_not_played():
    with CannedServer() as server:
        server.body = (wav_header(16_000) + tone(0.1, 16_000)) * 3
        assert await spoken_ms(server) == 300


@pytest.mark.parametrize(
    ("url", "model", "layout", "rate"),
    [
        ("https://api.openai.com/v1", "m", "pcm", 24_000),
        ("https://mine.openai.azure.com/openai/v1", "m", "pcm", 24_000),
        ("https://openrouter.ai/api/v1", "m", "pcm", None),
        ("https://api.groq.com/openai/v1", "m", "wav", None),
        ("http://localhost/v1", "speaches-ai/piper-en_US-amy-low", "pcm", 24_000),
    ],
)
def test_each_known_server_is_asked_for_what_it_has(monkeypatch, url, model, layout, rate):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    body, assumed = SpeechClient(SpeechEndpoint(base_url=url, model=model), carrier=Mock())._body("Hello")
    assert (body["response_format"], assumed) == (layout, rate)
