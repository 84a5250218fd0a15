import json
import re
import signal
import subprocess

import pytest

from tests.support.running import (
    ROOT,
    TURNSCOPE,
    cli,
    files_holding,
    lines_of,
    probe_arguments,
    spans_in,
    wait_until,
)
from tests.support.servers import FINISH, ChatServer, delta, free_port, stream_of, usage
from turnscope.instrumentation.records.request_record import LoadLevel
from turnscope.instrumentation.stats.probe_summary import summarize_probe
from turnscope.probes.llm import LlmProber
from turnscope.probes.prompts import Prompt, of_length
from turnscope.probes.schedule import Plan, Runner
from turnscope.probes.targets import Target
from turnscope.results.probe import open_probe

HELLO = Prompt("hello", [{"role": "user", "content": "Hello"}])


async def probe(server, level=None, cases=(HELLO,), target=None, **plan):
    records = []
    plan = Plan(**{"levels": [level or LoadLevel(concurrency=1)], "requests": 1, "warmup": 0} | plan)
    targets = [Target(**{"name": "it", "model": "m", "base_url": f"{server.url}/v1"} | (target or {}))]
    await Runner(plan, targets, cases, LlmProber, records.append).run()
    return records


async def test_the_clock_passes_over_a_role_chunk_and_tpot_counts_tokens(chat_server):
    later = [(at_ms, delta(content=" a b c d")) for at_ms in range(600, 1001, 100)]
    opening = [(20, delta(role="assistant")), (500, delta(content="One"))]
    chat_server.scripts = [[*opening, *later, (1000, FINISH), (1300, usage(21))]]
    (record,) = await probe(chat_server)
    assert record.ttft_ms >= 500
    assert (record.first_sentence_ms >= 1000, record.total_ms >= 1300) == (True, True)
    assert (record.output_tokens, record.chunks, record.tokens_estimated) == (21, 6, False)


def test_a_stored_probe_keeps_the_figure_that_it_was_ranked_by():
    assert open_probe(ROOT / "tests/samples/format-1-probe").summary.headline == "first_text_ms"


async def test_reasoning_is_a_token_but_not_text(chat_server):
    events = [(10, delta(reasoning_content="Hm")), (300, delta(content="\n")), (600, delta(content="Yes."))]
    chat_server.scripts = [[*events, (600, FINISH)], [events[0], (10, FINISH)]]
    spoken, silent = await probe(chat_server, requests=2)
    assert spoken.first_text_ms >= 600
    assert (silent.ok, silent.first_text_ms, "only reasoning" in silent.error) == (False, None, True)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (429, "HTTP 429"),
        ([(0, delta(content="A"))], "cut short"),
        ([(0, delta(content="A")), (0, {"error": {"message": "overloaded"}}), (0, FINISH)], "overloaded"),
        (
            [(0, delta(content="A")), (0, "event: error\ndata: out of memory\n\n"), (0, FINISH)],
            "out of memory",
        ),
        (
            [(0, {"choices": [{"delta": {"content": "A"}, "finish_reason": "error"}]})],
            "finish_reason is error",
        ),
        ([(0, {"choices": "none"})], "unexpected message"),
        ([(0, FINISH)], "without generating"),
        ([(0, delta(content="A")), *((ms, ": ping\n\n") for ms in range(0, 9000, 50))], "stalled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_stream_is_a_failure_and_never_a_fast_success(chat_server, script, cause):
    chat_server.scripts = [script]
    (record,) = await probe(chat_server, timeout_s=1.5)
    assert (record.ok, record.total_ms, len(chat_server.exchanges)) == (False, None, 1)
    assert cause in record.error


async def test_a_dropped_connection_is_a_failure(vendors):
    vendors.fault = "die"
    (record,) = await probe(vendors)
    assert (record.ok, record.status) == (False, 200)
    assert "cut short" in record.error


async def test_each_retry_is_recorded_apart_and_kept_out_of_the_figures(chat_server):
    chat_server.scripts = [503, stream_of("Fine.")]
    records = await probe(chat_server, retries=2)
    assert [(one.request, one.attempt, one.ok) for one in records] == [(1, 1, False), (1, 2, True)]
    summary = summarize_probe("llm", records, {})
    assert (summary.retries, summary.failed, summary.groups[0].figures["ttft_ms"].n) == (1, 0, 0)


async def test_a_server_that_hangs_up_unannounced_costs_no_request(chat_server):
    chat_server.hangs_up = True
    records = await probe(chat_server, requests=5)
    assert [(record.ok, record.connect_ms is not None) for record in records] == [(True, True)] * 5


async def test_150_are_really_in_flight(vendors):
    vendors.delay_s, vendors.token_s = 3, 0
    records = await probe(vendors, LoadLevel(concurrency=150), requests=150)
    assert (vendors.most_open, sum(record.ok for record in records)) == (150, 150)


async def test_an_open_loop_keeps_its_schedule_however_slow_the_server(vendors):
    vendors.delay_s = 1
    records = sorted(
        await probe(vendors, LoadLevel(rate=20), requests=None, duration_s=0.5), key=lambda one: one.request
    )
    assert [one.start_ms - records[0].start_ms for one in records] == pytest.approx(
        range(0, 500, 50), abs=0.1
    )
    assert all(one.ttft_ms >= one.queue_ms + vendors.first_token_ms[one.request_id] for one in records)


@pytest.mark.parametrize(("connection", "connects"), [("warm", [True, False, False]), ("cold", [True] * 3)])
async def test_warm_and_cold_connections(chat_server, connection, connects):
    records = await probe(chat_server, LoadLevel(concurrency=1, connection=connection), requests=2, warmup=1)
    assert [record.connect_ms is not None for record in records] == connects


async def test_a_buffering_proxy_a_cold_start_and_a_busy_client_are_warned_of(chat_server):
    held = "".join(f"data: {json.dumps(event)}\n\n" for _, event in stream_of("a b c d e f g h"))
    chat_server.scripts = [[(1500, held)], [(20, held)]]
    warnings = " ".join(
        summarize_probe("llm", await probe(chat_server, requests=3), {"1 at once": 30}).warnings
    )
    assert all(sign in warnings for sign in ("seems to buffer", "was cold", "bottleneck"))


def test_targets_are_interleaved_ranked_traced_and_reported(tmp_path, chat_server, collector):
    with ChatServer() as slow:
        slow.scripts = [stream_of("Fine now.", first_ms=400)]
        tables = [
            f'[[target]]\nname = "{name}"\nbase_url = "{one.url}/v1"\nmodel = "m"\n'
            for name, one in (("<b>slow", slow), ("quick", chat_server))
        ]
        (tmp_path / "targets.toml").write_text("\n".join(tables))
        flags = [
            "--requests",
            6,
            "--warmup",
            1,
            "--param",
            "temperature=0",
            "--otlp",
            collector.url,
            "--budget",
            "ttft.p50=399",
        ]
        result = cli("probe", "llm", "--config", tmp_path / "targets.toml", "--out", tmp_path / "run", *flags)
    assert (result.returncode, result.stderr) == (1, "")
    assert re.search(r"quick is fastest", result.stdout)
    assert open_probe(tmp_path / "run").summary.headline == "first_sentence_ms"
    records = lines_of(tmp_path / "run/requests.jsonl")
    assert "".join(record["target"][-1] for record in records[2:6]) == "wkkw"
    assert slow.exchanges[0].body["temperature"] == 0
    assert json.loads((tmp_path / "run/run.json").read_text())["targets"][0]["parameters"] == {
        "temperature": 0
    }
    root = spans_in(tmp_path / "run")[0]
    assert slow.exchanges[0].headers["traceparent"] == f"00-{root['traceId']}-{root['spanId']}-01"
    page = (tmp_path / "run/report.html").read_text()
    assert (page.count('<div class="chart'), "<b>slow" in page, bool(collector.posts)) == (3, False, True)
    assert cli("report", tmp_path / "run").stdout == result.stdout


@pytest.mark.parametrize("status", [401, 404])
def test_a_bad_key_or_model_stops_the_probe_at_once_and_shows_no_key(
    tmp_path, chat_server, monkeypatch, status
):
    monkeypatch.setenv("MY_KEY", "secret-env")
    chat_server.scripts = [status]
    flags = ["--api-key-env", "MY_KEY", "--base-url", f"{chat_server.url}/v1?key=secret-url", "--retries", 3]
    result = cli(*probe_arguments(chat_server, tmp_path, *flags))
    assert (result.returncode, len(chat_server.exchanges)) == (2, 1)
    assert "Check the" in result.stderr
    assert "secret-" not in result.stdout + result.stderr
    assert files_holding("secret-", tmp_path) == []


def test_a_server_that_is_down_is_a_set_up_error(tmp_path):
    result = cli(
        "probe", "llm", "--base-url", f"http://127.0.0.1:{free_port()}", "--model", "m", "--out", tmp_path
    )
    assert (result.returncode, "Is the server running?" in result.stderr) == (2, True)


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_probe_keeps_its_requests(tmp_path, chat_server, how, status):
    command = [TURNSCOPE, *probe_arguments(chat_server, tmp_path, "--duration", "100", "--warmup", "0")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: len(chat_server.exchanges) > 5)
        process.send_signal(how)
    assert process.returncode == status
    assert json.loads(cli("report", tmp_path, "--json").stdout)["summary"]["requests"] >= 3


@pytest.mark.parametrize(("cacheable", "beginnings"), [(False, 3), (True, 1)])
async def test_a_prefix_cache_is_defeated_unless_asked_for(chat_server, cacheable, beginnings):
    await probe(chat_server, cases=[of_length(500, cacheable, 0)], requests=3)
    assert len({one.body["messages"][0]["content"][:8] for one in chat_server.exchanges}) == beginnings


@pytest.mark.parametrize(("flags", "openings"), [([], 4), (["--cache-prefix"], 1)])
@pytest.mark.parametrize("system", ["Be brief.", [{"type": "text", "text": "Be brief."}]])
def test_no_prefix_cache_can_serve_a_request_unless_that_is_asked_for(
    chat_server, tmp_path, flags, openings, system
):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hello"}]
    (tmp_path / "prompts.json").write_text(json.dumps(messages))
    asked = ["--prompts", tmp_path / "prompts.json", "--requests", 3, "--warmup", 1, *flags]
    assert cli(*probe_arguments(chat_server, tmp_path / "run", *asked)).returncode == 0
    sent = [one.body["messages"] for one in chat_server.exchanges]
    firsts = [first["content"] for first, _ in sent]
    words = [one.split()[0] if isinstance(one, str) else one[0]["text"] for one in firsts]
    assert (len(set(words)), len(sent)) == (openings, 4)
    assert all("Be brief." in str(first) and last == messages[1] for first, last in sent)
