import json

import pytest

from tests.support.running import QUESTION, play
from tests.support.servers import FINISH, delta, free_port, stream_of, usage
from turnscope.config.loading import load_settings
from turnscope.core.dialogue import Request, Token, TokenUsage
from turnscope.core.errors import InputError
from turnscope.core.failure import ServiceError

pytestmark = pytest.mark.usefixtures("no_leaks")


async def ask(overrides):
    llm = load_settings("sim", None, overrides).llm.build(None)
    try:
        return [item async for item in llm.respond([{"role": "user", "content": "Hi"}], Request("a" * 32))]
    finally:
        await llm.close()


async def test_a_role_only_chunk_is_not_the_first_token(tmp_path, chat_server):
    chat_server.scripts = [stream_of("One two three.", first_ms=400, each_ms=20)]
    run = await play(tmp_path, [QUESTION], chat_server.settings)
    (record,), (exchange,) = run.records, chat_server.exchanges
    assert min(record.services["llm"]["ttft_ms"], record.stages["llm"]) >= 400
    assert (record.services["llm"]["input_tokens"], record.services["llm"]["output_tokens"]) == (9, 3)
    spans = json.loads((tmp_path / "spans.jsonl").read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    (chat,) = [span for span in spans if span["name"] == "chat stand-in"]
    assert exchange.headers["traceparent"] == f"00-{record.request_id}-{chat['spanId']}-01"
    assert exchange.headers["X-Request-Id"] == record.request_id


async def test_reasoning_starts_the_token_clock_but_is_never_spoken(tmp_path, chat_server):
    events = [(10, delta(reasoning="Hmm")), (300, delta(content="\n\n")), (900, delta(content="Yes."))]
    chat_server.scripts = [[*events, (900, FINISH)], [events[0], (20, FINISH)]]
    spoken, silent = (await play(tmp_path, [QUESTION, QUESTION], chat_server.settings)).records
    assert spoken.services["llm"]["ttft_ms"] < spoken.stages["llm"]
    assert (spoken.stages["llm"] >= 900, spoken.heard_text) == (True, "Yes.")
    assert (silent.outcome, silent.latency_ms) == ("failed", None)


@pytest.mark.parametrize(
    "fields", [{"reasoning": "x"}, {"reasoning_content": "x"}, {"content": "<think>x</think>"}]
)
async def test_every_form_of_reasoning_is_marked(chat_server, fields):
    chat_server.scripts = [[(0, delta(**fields)), (0, delta(content="Yes")), (0, FINISH)]]
    assert [token.reasoning for token in await ask(chat_server.settings)] == [True, False]


async def test_usage_is_read_wherever_it_comes(chat_server):
    hidden = usage(30, completion_tokens_details={"reasoning_tokens": 28})["usage"]
    chat_server.scripts = [
        [(0, delta(content="A") | {"usage": hidden}), (0, ": ping\n\n"), (0, {}), (0, FINISH)]
    ]
    assert await ask(chat_server.settings) == [Token("A"), TokenUsage(9, 30, 28)]


@pytest.mark.parametrize(
    ("script", "cause", "kind"),
    [
        (500, "HTTP 500", "refused"),
        (404, "Check the model", "refused"),
        ([(0, delta(content="A"))], "no finish_reason", "dropped"),
        ([(0, {"error": {"message": "overloaded"}})], "overloaded", "refused"),
        ([(0, "data: {not json\n\n")], "bad stream", "bad_output"),
        ([(0, "data: " + "x" * 17_000_000)], "16 MB", "bad_output"),
    ],
    ids=["500", "404", "cut short", "error event", "not JSON", "too large"],
)
async def test_a_bad_stream_is_a_failure_and_is_not_retried(chat_server, script, cause, kind):
    chat_server.scripts = [script]
    with pytest.raises(ServiceError, match=cause) as raised:
        await ask(chat_server.settings)
    assert (raised.value.kind, len(chat_server.exchanges)) == (kind, 1)


async def test_a_connection_closed_by_a_cancel_is_reopened_ahead_of_the_next_request(chat_server):
    llm = load_settings("sim", None, chat_server.settings).llm.build(None)
    await llm.warm_up()
    assert (chat_server.gets, chat_server.exchanges) == (1, [])
    stream = llm.respond([], Request("a" * 32))
    await anext(stream)
    await stream.aclose()
    await llm.read_ahead([])
    await llm.close()
    assert chat_server.gets == 2


async def test_a_server_that_is_down_is_named(chat_server):
    url = f"http://127.0.0.1:{free_port()}/v1"
    with pytest.raises(ServiceError, match=url):
        await ask([*chat_server.settings, f"llm.base_url={url}"])


async def test_keep_alives_do_not_hide_a_hang(tmp_path, chat_server):
    chat_server.scripts = [[(at_ms, ": ping\n\n") for at_ms in range(0, 20_000, 50)], stream_of("Fine.")]
    run = await play(tmp_path, [QUESTION, QUESTION], [*chat_server.settings, "llm.timeout_ms=1000"])
    assert [record.outcome for record in run.records] == ["failed", "answered"]
    assert chat_server.exchanges[0].dropped


async def test_keys_reach_the_server_and_no_file(tmp_path, chat_server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("MY_KEY=secret-in-env\n")
    chat_server.scripts = [401]
    overrides = [
        *chat_server.settings,
        "llm.api_key_env=MY_KEY",
        f"llm.base_url={chat_server.url}/v1?key=secret-in-url",
    ]
    run = await play(tmp_path / "run", [QUESTION], overrides)
    assert chat_server.exchanges[0].headers["Authorization"] == "Bearer secret-in-env"
    assert "HTTP 401" in run.records[0].error
    assert not [file for file in run.folder.iterdir() if b"secret-in" in file.read_bytes()]


async def test_the_openai_key_is_not_sent_to_another_server(chat_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    await ask(chat_server.settings)
    assert "Authorization" not in chat_server.exchanges[0].headers


async def test_a_missing_key_says_where_to_put_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="OPENAI_API_KEY"):
        await ask(["llm.provider=openai", "llm.model=any"])


async def test_a_request_that_had_to_connect_records_how_long_that_took(tmp_path, chat_server):
    settings = [*chat_server.settings, "llm.read_ahead=false"]
    unconnected = load_settings("sim", None, settings).llm.build(None)
    (record,) = (await play(tmp_path, [QUESTION], settings, llm=unconnected)).records
    await unconnected.close()
    assert 0 < record.services["llm"]["connect_ms"] < record.services["llm"]["ttft_ms"]
