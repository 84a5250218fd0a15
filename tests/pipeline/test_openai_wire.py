"""What the OpenAI providers send, and to whom: keys, gateways, Azure, proxies and certificates."""

import asyncio
import io
import shutil
import ssl
import subprocess

import av
import numpy as np
import pytest

from tests.support.running import need, wait_until
from tests.support.servers import FINISH, CannedServer, ChatServer, delta, stream_of
from tests.support.vendors.sockets import REPLY, WORDS
from turnscope.config.loading import load_settings
from turnscope.core.dialogue import Request, Token, ToolCall, ToolSpec
from turnscope.core.errors import InputError
from turnscope.core.failure import ServiceError
from turnscope.core.notices import Notice
from turnscope.net.openai.client import bare
from turnscope.net.openai.transcription import TranscriptionClient
from turnscope.pipeline.providers.openai.official import OfficialClient
from turnscope.pipeline.service_settings import Setup

pytestmark = pytest.mark.usefixtures("no_leaks")
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture(autouse=True)
def no_dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def canned():
    with CannedServer() as server:
        yield server


async def ask(service, *settings, provider="openai", times=1):
    """The service's answers, each with its request."""
    chosen = load_settings("sim", None, [f"{service}.{one}" for one in (f"provider={provider}", *settings)])
    shared, answers = chosen.services[service].build(Setup(None)), []
    try:
        async with shared.for_call() as own:
            for _ in range(times):
                request = Request("a" * 32)
                if service == "stt":
                    answer = (await own.transcribe(np.zeros(1600, np.float32), request)).text
                elif service == "tts":
                    answer = sum([len(block) async for block in own.speak("Fifteen letters", request)]) / 16
                else:
                    items = [item async for item in own.respond(HELLO, request)]
                    answer = "".join(
                        one.text for one in items if isinstance(one, Token) and not one.reasoning
                    )
                answers.append((answer.strip() if service == "llm" else answer, request))
    finally:
        await shared.close()
    return answers if times > 1 else answers[0][0]


ROUTES = [
    ("llm", "model=m", REPLY),
    ("llm", "model=m protocol=responses", REPLY),
    ("stt", "model=m", WORDS),
    ("tts", "model=m", 1000),
    ("tts", "model=gpt-realtime-2.1-mini", 1000),
]


@pytest.mark.parametrize(("service", "settings", "answer"), ROUTES)
async def test_http_goes_through_the_official_client_and_each_route_with_none_of_openais_credentials(
    vendors, monkeypatch, service, settings, answer
):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "only-for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: only-for-openai")
    assert await ask(service, f"base_url={vendors.url}/v1", "headers.X-Team=7", *settings.split()) == answer
    (headers,) = [request.headers for request in vendors.requests]
    assert headers["User-Agent"].startswith("AsyncOpenAI/") == ("Upgrade" not in headers)
    assert (headers["X-Request-Id"], headers["X-Team"], "Authorization" in headers) == ("a" * 32, "7", False)
    assert "only-for-openai" not in str(headers.items())


@pytest.mark.parametrize(("service", "settings", "answer"), ROUTES)
async def test_openai_base_url_is_followed_with_the_key(vendors, monkeypatch, service, settings, answer):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{vendors.url}/v1")
    assert await ask(service, *settings.split()) == answer
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-gateway")
    await ask(service, *settings.split())
    assert [one.headers.get("Authorization") for one in vendors.requests] == [None, "Bearer for-the-gateway"]


async def test_the_gateways_key_does_not_go_to_a_third_server(vendors, chat_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{vendors.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-gateway")
    await ask("llm", "model=m", f"base_url={chat_server.url}/v1")
    assert ("Authorization" in chat_server.exchanges[0].headers, vendors.requests) == (False, [])


@pytest.mark.parametrize(
    ("service", "model", "answer"), [("llm", "mine", REPLY), ("tts", "gpt-realtime-2.1-mini", 1000)]
)
async def test_azures_dated_api(vendors, monkeypatch, service, model, answer):
    monkeypatch.setenv("AZ", "azure-key")
    url = f"{vendors.url}/openai/deployments/mine?api-version=2025-04-01-preview"
    assert await ask(service, f"model={model}", f"base_url={url}", "api_key_env=AZ") == answer
    assert vendors.requests[0].query.get("deployment") == ("mine" if service == "tts" else None)


@pytest.mark.parametrize(
    ("provider", "protocol"),
    [("openai", "chat"), ("openai", "responses"), ("pipecat.services.openai.llm.OpenAILLMService", "auto")],
)
async def test_a_reasoning_model_answers_with_the_defaults_and_a_tight_limit_is_named(
    vendors, provider, protocol
):
    vendors.after_shutdowns, vendors.token_s = True, 0
    settings = ["model=gpt-5.4-mini", f"base_url={vendors.url}/v1", f"protocol={protocol}"]
    assert await ask("llm", *settings, provider=provider) == REPLY
    with pytest.raises(ServiceError, match="whole limit of 60 tokens on reasoning"):
        await ask("llm", *settings, "reasoning_tokens=0", provider=provider)


@pytest.mark.parametrize(
    ("model", "effort", "route"),
    [
        ("gpt-5.4-mini", "low", "/v1/responses"),
        ("gpt-5.6", None, "/v1/responses"),
        ("gpt-5.6", "none", "/v1/chat/completions"),
        ("gpt-5.4-mini", None, "/v1/chat/completions"),
        ("gpt-5.2", "low", "/v1/chat/completions"),
    ],
)
async def test_tools_go_to_the_route_that_takes_them_with_reasoning(vendors, model, effort, route):
    chosen = ["provider=openai", f"model={model}", f"base_url={vendors.url}/v1"]
    chosen += [f"parameters.reasoning_effort='{effort}'"] if effort else []
    llm = load_settings("sim", None, [f"llm.{one}" for one in chosen]).llm.build(Setup(None))
    request = Request("a" * 32, tools=[ToolSpec("look", "Looks.", {"type": "object"})])
    items = [item async for item in llm.respond(HELLO, request)]
    await llm.close()
    assert [item.name for item in items if isinstance(item, ToolCall)] == ["look"]
    (sent,) = vendors.messages
    assert (
        vendors.requests[0].path,
        sent.get("reasoning", {}).get("effort") or sent.get("reasoning_effort"),
    ) == (
        route,
        effort,
    )


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_the_room_for_reasoning_is_not_spent_on_speech(vendors, provider):
    vendors.reply, vendors.token_s = "word " * 200, 0
    answers = await ask("llm", "model=m", f"base_url={vendors.url}/v1", provider=provider, times=2)
    assert [len(answer.split()) for answer, _ in answers] == [60, 60]


def ending(reason):
    return {"choices": [{"delta": {}, "finish_reason": reason}]}


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([FINISH], "the reply is empty"),
        ([delta(content=" \n"), FINISH], "the reply is empty"),
        ([delta(reasoning="Hm"), ending("length")], "tokens on reasoning"),
        ([ending("length")], "hides its reasoning"),
        ([ending("content_filter")], "withheld"),
        ([delta(tool_calls=[{"function": {"name": "f"}}]), FINISH], "only a tool call"),
    ],
)
async def test_a_reply_with_nothing_to_say_fails_with_its_cause(chat_server, events, cause):
    chat_server.scripts = [[(0, event) for event in events]]
    with pytest.raises(ServiceError, match=cause):
        await ask("llm", "model=m", f"base_url={chat_server.url}/v1")


async def test_an_empty_refusal_from_anthropic_is_named(vendors):
    vendors.fault, vendors.anthropic_stop_reason = "empty", "refusal"
    with pytest.raises(ServiceError, match="withheld"):
        await ask("llm", f"base_url={vendors.url}", provider="anthropic")


async def test_reasoning_with_only_a_closing_tag_is_flagged_and_then_never_spoken(chat_server):
    thought = stream_of("so " * 80 + "</think> Yes.", first_ms=0, each_ms=0)
    chat_server.scripts = [thought, thought, stream_of("No tag.")]
    with pytest.warns(Notice, match="only a closing </think>"):
        first, *later = await ask("llm", "model=m", f"base_url={chat_server.url}/v1", times=3)
    assert (first[0].endswith("Yes."), "</think>" in first[1].doubts[0]) == (True, True)
    assert [(answer, request.doubts) for answer, request in later] == [("Yes.", []), ("No tag.", [])]


async def test_a_server_that_ignores_the_limit_is_warned_of(chat_server):
    chat_server.scripts = [stream_of("word " * 30, each_ms=0)]
    with pytest.warns(Notice, match="ignores the limit of 5 tokens"):
        await ask("llm", "model=m", f"base_url={chat_server.url}/v1", "max_tokens=5", "reasoning_tokens=0")
    assert chat_server.exchanges[0].body["max_tokens"] == 5


@pytest.mark.filterwarnings("ignore:.*closes kept connections")
@pytest.mark.parametrize(("hangs_up", "most"), [(False, 1), (True, 3)])
async def test_a_connection_is_kept_for_as_long_as_the_server_keeps_it(
    chat_server, monkeypatch, hangs_up, most
):
    monkeypatch.setattr("turnscope.net.exchange.MAX_STALE_S", 60)
    monkeypatch.setattr("turnscope.net.exchange._DRAIN_S", 60)
    chat_server.last_chunk_s, chat_server.hangs_up, chat_server.hang_up_every = 0.002, hangs_up, 3
    answers = await ask("llm", "model=m", f"base_url={chat_server.url}/v1", times=6)
    assert [answer for answer, _ in answers] == ["Fine."] * 6
    # A request that met the close has a connection to itself.
    assert len({exchange.client for exchange in chat_server.exchanges}) <= most


async def test_a_key_that_a_reply_quotes_is_hidden(chat_server, monkeypatch):
    monkeypatch.setenv("K", "sk-0123456789abcdef")
    pieces = ["Yours is sk-", "0123456", "789abcdef, or sk-0123456789abcdef."]
    chat_server.scripts = [[*((0, delta(content=piece)) for piece in pieces), (0, FINISH)]]
    answer = await ask("llm", "model=m", f"base_url={chat_server.url}/v1", "api_key_env=K")
    assert answer == "Yours is sk-[hidden], or [hidden]."


async def test_a_parameters_key_that_a_reply_quotes_is_hidden_but_a_plain_word_is_not(chat_server):
    given = ['keys=["listed4key"]', "login.password=98765432", "prompt_cache_key=receptionist-of-ours"]
    given += ["author=Shakespeare"]
    chat_server.scripts = [stream_of("Your receptionist Shakespeare has listed4key and 98765432 here.")]
    settings = ["model=m", f"base_url={chat_server.url}/v1", *(f"parameters.{one}" for one in given)]
    assert await ask("llm", *settings) == "Your receptionist Shakespeare has [hidden] and [hidden] here."


async def test_a_parameter_is_sent_whatever_the_client_makes_of_its_name(chat_server):
    given = {"timeout": 0, "top_k": 5, "temperature": 0, "extra_body": 1}
    settings = [f"parameters.{name}={value}" for name, value in given.items()]
    await ask("llm", "model=m", f"base_url={chat_server.url}/v1", "parameters.model=null", *settings)
    body = chat_server.exchanges[0].body
    assert (given.items() <= body.items(), body["messages"], "model" in body) == (True, HELLO, False)


@pytest.mark.parametrize("value", ["null", "false"])
async def test_stream_options_can_be_left_out(chat_server, value):
    await ask("llm", "model=m", f"base_url={chat_server.url}/v1", f"parameters.stream_options={value}")
    assert "stream_options" not in chat_server.exchanges[0].body


@pytest.mark.parametrize("carrier", [OfficialClient, bare])
async def test_lists_and_tables_of_a_form_go_in_brackets(vendors, carrier):
    given = ["keywords=['Rome']", "chunking_strategy.type=server_vad"]
    chosen = ["provider=openai", "model=gpt-transcribe", f"base_url={vendors.url}/v1"]
    chosen += [f"parameters.{one}" for one in given]
    client = TranscriptionClient(
        load_settings("sim", None, [f"stt.{one}" for one in chosen]).stt, True, carrier
    )
    await client.upload(np.zeros(160, np.float32), Request("a" * 32), "de")
    await client.close()
    fields = {"keywords[]": "Rome", "languages[]": "de", "chunking_strategy[type]": "server_vad"}
    assert vendors.messages == [{"model": "gpt-transcribe", "response_format": "json", **fields}]


@pytest.mark.parametrize(
    "events",
    [
        [delta(content="Two"), delta(content=" words"), FINISH],
        [
            {"type": "transcript.text.delta", "delta": "Two words"},
            {"type": "transcript.text.done", "text": ""},
        ],
    ],
    ids=["vLLM", "Speaches"],
)
async def test_other_servers_streamed_transcripts(canned, events):
    canned.send_events(events)
    assert await ask("stt", f"base_url={canned.url}/v1", "parameters.stream=true") == "Two words"


@pytest.mark.parametrize(
    ("content_type", "settings"),
    [
        ("audio/pcm;rate=16000", []),
        ('audio/L16; codec=pcm; rate="16000"', ["sample_rate=8000"]),
        ("audio/pcm", ["parameters.sample_rate=16000"]),
        ("audio/pcm", ["model=speaches-ai/piper-en_US-amy-low", "sample_rate=16000"]),
    ],
)
async def test_the_rate_that_a_reply_states_or_a_request_names_is_used(canned, content_type, settings):
    canned.headers, canned.body = {"Content-Type": content_type}, bytes(64_000)
    assert await ask("tts", f"base_url={canned.url}/v1", *settings) == 2000
    assert (b'"sample_rate":16000' in canned.bodies[0]) == (content_type == "audio/pcm")


@pytest.mark.parametrize(
    ("content_type", "body"),
    [("audio/pcm", b"ID3\4" + bytes(99)), ("audio/pcm;rate=0", bytes(99)), ("audio/pcmu", bytes(99))],
)
async def test_audio_in_another_form_is_never_played_as_pcm(canned, content_type, body):
    canned.headers, canned.body = {"Content-Type": content_type}, body
    with pytest.raises(ServiceError, match="bad stream"):
        await ask("tts", f"base_url={canned.url}/v1")


@pytest.mark.parametrize(
    ("container", "codec"), [("mp3", "mp3"), ("adts", "aac"), ("webm", "libopus"), ("ipod", "aac")]
)
async def test_compressed_audio_with_no_label_is_never_played_as_pcm(canned, container, codec):
    file = io.BytesIO()
    with av.open(file, "w", container, {"id3v2_version": "0", "write_xing": "0"}) as output:
        stream = output.add_stream(codec, 24_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.sin(np.arange(9600, dtype="f") / 9)[None], "flt", "mono")
        frame.sample_rate = 24_000
        output.mux([*stream.encode(frame), *stream.encode(None)])
    canned.headers, canned.body = {"Content-Type": "application/octet-stream"}, file.getvalue()
    with pytest.raises(ServiceError, match="not PCM or WAV"):
        await ask("tts", f"base_url={canned.url}/v1")


async def test_an_error_that_is_labelled_as_audio_is_quoted(canned):
    canned.headers, canned.body = {"Content-Type": "audio/pcm"}, b'{"error": {"message": "No such voice"}}'
    with pytest.raises(ServiceError, match="reported: No such voice"):
        await ask("tts", f"base_url={canned.url}/v1")


async def test_an_exception_of_ours_is_not_a_service_error(chat_server, monkeypatch):
    monkeypatch.setattr("turnscope.net.openai.thinking.ThinkingFilter.feed", lambda *_: {}["x"])
    with pytest.raises(KeyError):
        await ask("llm", "model=m", f"base_url={chat_server.url}/v1")


async def test_a_proxy_carries_the_request(chat_server, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ALL_PROXY", chat_server.url.removeprefix("http://"))
    assert await ask("llm", "model=m", "base_url=http://model.invalid/v1") == "Fine."
    assert chat_server.exchanges[0].headers["Host"] == "model.invalid"


async def test_a_ca_of_ones_own(tmp_path, monkeypatch):
    need(shutil.which("openssl"), "openssl is not installed")
    making = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=127.0.0.1"
    subprocess.run(
        [*making.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    with ChatServer().with_tls(context) as server:
        with pytest.raises(ServiceError, match="SSL_CERT_FILE"):
            await ask("llm", "model=m", f"base_url={server.url}/v1")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert await ask("llm", "model=m", f"base_url={server.url}/v1") == "Fine."


async def test_pipecats_tables_become_its_models_and_cached_input_is_counted(vendors):
    vendors.anthropic_cached_tokens, vendors.token_s = 1000, 0
    thinking = "llm.parameters.thinking={type='enabled', budget_tokens=1024}"
    settings = load_settings("sim", None, ["llm.provider=anthropic", f"llm.base_url={vendors.url}", thinking])
    async with settings.llm.build(Setup(None)).for_call() as llm:
        usage = [item async for item in llm.respond(HELLO, Request("a" * 32))][-1]
    assert (usage.input_tokens, usage.cached_tokens) == (1040, 1000)
    assert vendors.messages[0]["thinking"] == {"type": "enabled", "budget_tokens": 1024}
    speed = "parameters.generation_config.speed=1.2"
    assert await ask("tts", f"base_url={vendors.url}", "voice=v", speed, provider="cartesia") == 1000
    assert vendors.sent("generation_config")[0]["generation_config"] == {"speed": 1.2}


@pytest.mark.parametrize(
    ("provider", "language", "query"),
    [
        ("deepgram", "auto", {"language": "multi"}),
        ("deepgram-flux", "es", {"model": "flux-general-multi", "language_hint": "es"}),
        ("assemblyai", "es", {"language_code": "es"}),
        ("assemblyai", "auto", {"language_detection": "true"}),
    ],
)
async def test_each_vendor_is_told_the_language_in_its_own_way(vendors, provider, language, query):
    chosen = [f"stt.provider={provider}", f"stt.base_url={vendors.url}", f"stt.language={language}"]
    async with load_settings("sim", None, chosen).stt.build(Setup(None)).for_call():
        await asyncio.to_thread(wait_until, lambda: vendors.requests)
    assert query.items() <= dict(vendors.requests[0].query).items()


async def test_english_flux_refuses_another_language(vendors):
    with pytest.raises(InputError, match="flux-general-multi"):
        await ask(
            "stt", f"base_url={vendors.url}", "model=flux-general-en", "language=es", provider="deepgram-flux"
        )
