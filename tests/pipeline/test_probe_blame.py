"""A probe charges a server only with what the server did."""

import json
import signal
import subprocess
import time
from contextlib import nullcontext
from itertools import pairwise

import pytest

from tests.pipeline.test_probe_llm import probe
from tests.support.running import TURNSCOPE, cli, files_holding, lines_of, probe_arguments, wait_until
from tests.support.servers import FINISH, CannedServer, delta, stream_of
from turnscope.core.errors import InputError
from turnscope.instrumentation.stats.probe_summary import summarize_probe
from turnscope.results.probe import open_probe


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a busy machine cannot make a prompt server look slow."""
    monkeypatch.setattr("turnscope.net.exchange.MAX_STALE_S", 60)
    monkeypatch.setattr("turnscope.net.exchange._DRAIN_S", 60)


def warnings_of(records):
    return " ".join(summarize_probe("llm", records, {}).warnings)


async def test_a_keep_alive_server_that_ends_its_body_apart_is_asked_on_one_connection(chat_server):
    chat_server.last_chunk_s = 0.002
    records = await probe(chat_server, requests=6)
    assert [record.ok for record in records] == [True] * 6
    assert len({exchange.client for exchange in chat_server.exchanges}) == 1


@pytest.mark.parametrize(("every", "after_s"), [(3, 0), (3, 0.05), (1, 0.15)])
async def test_a_stale_connection_fails_no_request_and_is_in_no_figure(chat_server, every, after_s):
    chat_server.hangs_up, chat_server.hang_up_every, chat_server.hang_up_s = True, every, after_s
    records = await probe(chat_server, requests=9)
    assert ([record.ok for record in records], len(chat_server.exchanges)) == ([True] * 9, 9)
    assert ("had closed a kept connection" in warnings_of(records)) == any(one.stale_ms for one in records)
    for earlier, record in pairwise(records):
        assert record.start_ms >= earlier.start_ms + earlier.elapsed_ms + (record.stale_ms or 0) - 0.1
    if every == 1:
        assert any(record.stale_ms for record in records)


async def test_a_server_that_drops_every_request_fails_each(chat_server):
    chat_server.post = lambda handler, _: setattr(handler, "close_connection", True)
    records = await probe(chat_server, requests=2, warmup=1)
    assert [(record.ok, "cut short" in record.error) for record in records] == [(False, True)] * 3


async def test_a_slow_stream_is_still_sending_and_not_stalled(chat_server):
    chat_server.scripts = [stream_of("word " * 20, first_ms=0, each_ms=900)]
    (record,) = await probe(chat_server, timeout_s=3)
    assert record.error.endswith("was still sending")


async def test_reasoning_with_only_a_closing_tag_is_timed_as_reasoning(chat_server):
    events = [(0, delta(content="Let me see.")), (10, delta(content="</th")), (20, delta(content="ink>\n"))]
    chat_server.scripts = [[*events, (300, delta(content="Yes.")), (300, FINISH)]]
    (record,) = await probe(chat_server)
    assert (record.first_text_ms >= 300, record.text, record.untagged_reasoning) == (True, "Yes.", True)
    assert "closing </think>" in warnings_of([record])


@pytest.mark.parametrize(("words", "warned"), [(5, False), (40, True)])
async def test_a_server_that_ignores_the_limit_is_warned_of(chat_server, words, warned):
    chat_server.scripts = [stream_of("word " * words, each_ms=0)]
    records = await probe(chat_server, target={"max_tokens": 5})
    assert ("ignored the limit of 5 tokens" in warnings_of(records)) == warned


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize("stream", [True, False])
async def test_a_reasoning_model_is_given_room_unless_the_limit_is_the_users(vendors, protocol, stream):
    vendors.token_s, target = 0, {"model": "gpt-5.4-mini", "protocol": protocol, "stream": stream}
    records = await probe(vendors, target=target, requests=2)
    assert [(one.warmup, one.ok, one.max_tokens) for one in records] == [
        (True, False, 128),
        *[(False, True, 2128)] * 2,
    ]
    assert (records[1].output_tokens, "reasons, and ran out" in warnings_of(records)) == (317, True)
    (record,) = await probe(vendors, target=target | {"max_tokens": 128})
    assert (record.warmup, "128 tokens on reasoning" in record.error) == (False, True)


@pytest.mark.parametrize(
    ("status", "error", "hopeless"),
    [
        (400, {"message": "No such thing", "code": "unsupported_parameter"}, True),
        (402, {"message": "Pay first"}, True),
        (429, {"message": "You exceeded your quota", "code": "insufficient_quota"}, True),
        (429, {"message": "Slow down", "code": "rate_limit_exceeded"}, False),
        (400, {"message": "This prompt is too long", "code": "context_length_exceeded"}, False),
    ],
)
async def test_only_a_refusal_that_cannot_clear_stops_the_probe(status, error, hopeless):
    with CannedServer() as server:
        server.status, server.body = status, json.dumps({"error": error}).encode()
        with pytest.raises(InputError) if hopeless else nullcontext():
            await probe(server, requests=3)
    assert len(server.bodies) == (1 if hopeless else 3)


async def test_an_exception_of_ours_is_owned(chat_server, monkeypatch):
    monkeypatch.setattr("turnscope.probes.llm.first_sentence_ms", lambda _: {}["x"])
    (record,) = await probe(chat_server)
    assert record.error.startswith("Turnscope itself failed") and chat_server.url not in record.error


def test_a_stopped_process_spoils_only_the_request_that_it_touched(tmp_path, chat_server):
    chat_server.scripts = [stream_of("Fine."), stream_of("Fine.", first_ms=1500), stream_of("Fine.")]
    flags = ["--requests", "4", "--warmup", "0", "--timeout", "2.5"]
    with subprocess.Popen(
        [TURNSCOPE, *probe_arguments(chat_server, tmp_path, *flags)], stdout=subprocess.PIPE
    ) as run:
        wait_until(lambda: len(chat_server.exchanges) == 2)
        run.send_signal(signal.SIGSTOP)
        time.sleep(3)
        run.send_signal(signal.SIGCONT)
        shown = run.communicate()[0].decode()
    records, summary = lines_of(tmp_path / "requests.jsonl"), open_probe(tmp_path).summary
    assert (records[1]["left_out"], "stalled" in records[1]["doubts"][0]) == ("stall", True)
    assert (run.returncode, summary.failed, "Turnscope itself stalled" in shown) == (0, 0, True)
    assert 1 <= summary.groups[0].figures["ttft_ms"].n == 4 - summary.left_out <= 3


def test_a_quoted_key_is_not_stored_and_missing_records_are_warned_of(tmp_path, chat_server, monkeypatch):
    monkeypatch.setenv("K", "secret-of-ours")
    chat_server.scripts = [stream_of("Yours are secret-of-ours and gate-secret.")]
    flags = ["--requests", 4, "--warmup", 0, "--api-key-env", "K", "--header", "X-Gate-Key=gate-secret"]
    result = cli(*probe_arguments(chat_server, tmp_path, *flags, "--json"))
    assert json.loads(result.stdout)["requests"][0]["text"] == "Yours are [hidden] and [hidden]."
    assert chat_server.exchanges[0].headers["X-Gate-Key"] == "gate-secret"
    assert files_holding("secret-of", tmp_path) + files_holding("gate-secret", tmp_path) == []
    assert "missing" not in " ".join(open_probe(tmp_path).summary.warnings)
    path = tmp_path / "requests.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
    assert "missing 2 of the 4 records" in open_probe(tmp_path).summary.warnings[0]


def test_a_toml_date_as_a_parameter_is_named(tmp_path, chat_server):
    (tmp_path / "t.toml").write_text("[[target]]\nparameters = { since = 2026-01-02 }\n")
    result = cli(*probe_arguments(chat_server, tmp_path / "run", "--config", tmp_path / "t.toml"))
    assert (result.returncode, "since is a date" in result.stderr, chat_server.exchanges) == (2, True, [])
