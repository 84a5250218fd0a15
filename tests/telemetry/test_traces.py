import json
import re
import time
from multiprocessing import Pipe
from urllib.parse import quote

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.jaeger import fetch, running_jaeger
from tests.support.marks import caller, marks_of, records, reply, spans_of
from tests.support.running import cli, replay_arguments, wait_until
from tests.support.runs import stored_run
from tests.support.servers import CannedServer, free_port
from turnscope.instrumentation.marks.kinds import AnswerStart, CallEnd, FillerStart
from turnscope.instrumentation.telemetry.spans import TraceContext, build_trace
from turnscope.results.reader import open_run
from turnscope.views.wording import jaeger_search
from turnscope.watch.taps import tracer
from turnscope.watch.tracing import collectors_for_call


def test_a_real_jaeger_holds_every_stage_under_one_request_id(tmp_path):
    with running_jaeger() as jaeger:
        result = cli(*replay_arguments(tmp_path, "--zipkin", jaeger.zipkin, "--jaeger-ui", jaeger.ui))
        (record,) = open_run(tmp_path).records
        assert f"{jaeger.ui}/trace/{record.request_id}" in result.stdout
        expected = len(spans_of(record))

        def whole_trace():
            found = fetch(f"{jaeger.ui}/api/traces/{record.request_id}")
            return found and len(found["data"][0]["spans"]) == expected and found["data"][0]["spans"]

        spans = wait_until(whole_trace)
    tags = [{tag["key"]: tag["value"] for tag in span["tags"]} for span in spans]
    assert {found["turnscope.request_id"] for found in tags} == {record.request_id}
    stages = dict.fromkeys(record.stages, 0)
    for span, found in zip(spans, tags, strict=True):
        if "turnscope.stage" in found:
            stages[span["operationName"]] += span["duration"] / 1000
    assert stages == pytest.approx(record.stages, abs=0.01)
    assert not [span["warnings"] for span in spans if span["warnings"]]


def test_the_links_to_a_whole_call_and_to_its_slow_turns_find_them_in_a_real_jaeger(tmp_path):
    # The quick turn has by far the longest trace, as its reply is long.
    turns = [
        caller(0, 1000),
        *reply(1, 1000, sounds_for_ms=6000),
        caller(9000, 10_000),
        *reply(2, 10_000, llm=900),
    ]
    run = stored_run(tmp_path, turns, epoch_ns=time.time_ns() - 10**13)
    quick, slow = (record.request_id for record in run.records)
    with running_jaeger() as jaeger:
        result = cli("export", tmp_path, "--zipkin", jaeger.zipkin, "--jaeger-ui", jaeger.ui)
        search = jaeger_search(run, jaeger.ui)

        def found(link):
            traces = fetch(link.replace("/search?", "/api/traces?"))
            return {trace["traceID"].zfill(32) for trace in traces["data"]}

        assert search.every_turn() in result.stdout
        wait_until(lambda: found(search.every_turn()) == {quick, slow})
        wait_until(lambda: found(search.slower_than(800)) == {slow})
        for tag in ({"turnscope.over_800_ms": "true"}, {"turnscope.previous_request_id": quick}):
            link = re.sub("tags=[^&]*", f"tags={quote(json.dumps(tag))}", search.every_turn())
            assert found(link) == {slow}


def test_a_real_jaeger_finds_causes_blame_and_left_out_turns_and_a_filler_hides_no_slow_one(tmp_path):
    filler = FillerStart(at_ms=16_750, attempt=3), AnswerStart(at_ms=17_600, attempt=3)
    marks = [
        *marks_of({}, None, {"llm": 30}),
        *filler,
        caller(20_000, 21_000),
        CallEnd(at_ms=21_100, early=True),
    ]
    settings = {"vad": {"stop_ms": 200}}
    run = stored_run(tmp_path, marks, seconds=22, epoch_ns=time.time_ns() - 10**11, settings=settings)
    quick, failed, filled, cut = (record.request_id for record in run.records)
    with running_jaeger() as jaeger:
        result = cli("export", tmp_path, "--zipkin", jaeger.zipkin, "--jaeger-ui", jaeger.ui)
        search = jaeger_search(run, jaeger.ui)

        def found(link=None, **tags):
            own = quote(json.dumps({f"turnscope.{name}": value for name, value in tags.items()}))
            link = link or re.sub("tags=[^&]*", f"tags={own}", search.every_turn())
            return {
                one["traceID"].zfill(32) for one in fetch(link.replace("/search?", "/api/traces?"))["data"]
            }

        assert f"Slowest turn (3) in Jaeger:\n{jaeger.ui}/trace/{filled}" in result.stdout
        wait_until(lambda: found(root="true") == {quick, failed, filled, cut})
        wait_until(lambda: found(search.slower_than(800)) == {filled})
        wait_until(lambda: found(cause="vad.stop_ms=200") == {quick, filled})
        assert (found(blame="llm"), found(outcome="unanswered")) == ({failed}, set())
        assert found(left_out="cut_short") == found(outcome="left_out") == {cut}
        assert found(over_800_ms="true") == {failed, filled}


def test_export_sends_a_real_jaeger_each_span_once_and_takes_its_pages_for_no_collector(tmp_path):
    (record,) = stored_run(tmp_path, marks_of({}), epoch_ns=time.time_ns()).records
    with running_jaeger() as jaeger:

        def held():
            found = fetch(f"{jaeger.ui}/api/traces/{record.request_id}")
            return len(found["data"][0]["spans"]) if found else 0

        for flag, port in (("--otlp", 4318), ("--zipkin", 9411)):
            wrong = cli("export", tmp_path, flag, jaeger.ui)
            assert (wrong.returncode, wrong.stdout) == (1, "")
            assert re.search(f"took 0 of 1 trace: it answered with a web page.*{port}", wrong.stderr)
        export = ["export", tmp_path, "--zipkin", jaeger.zipkin, "--jaeger-ui", jaeger.ui]
        assert "Sent 1 trace" in cli(*export).stdout
        wait_until(lambda: held() == len(spans_of(record)))
        second = cli(*export)
        assert ("has 1 trace already" in second.stdout, "Sent" in second.stdout) == (True, False)
        assert (second.returncode, held()) == (0, len(spans_of(record)))
        assert "Sent 1 trace" in cli(*export, "--again").stdout
        wait_until(lambda: held() == 2 * len(spans_of(record)))


def test_spans_that_a_collector_says_it_rejected_were_not_sent(tmp_path):
    stored_run(tmp_path, marks_of({}))
    with CannedServer() as server:
        partly = {"rejected_spans": 3, "error_message": "too old"}
        server.body = ExportTraceServiceResponse(partial_success=partly).SerializeToString()
        result = cli("export", tmp_path, "--otlp", server.url)
    assert (result.returncode, result.stdout) == (1, "")
    assert "it rejected 3 spans (too old)" in result.stderr


def test_a_collector_on_this_machine_is_reached_without_the_proxy(tmp_path, monkeypatch, collector):
    stored_run(tmp_path, marks_of({}))
    with CannedServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "example.test")
        assert cli("export", tmp_path, "--otlp", collector.url).returncode == 0
    assert (len(proxy.bodies), len(collector.posts)) == (0, 1)


@pytest.mark.parametrize("call", ["", "call-1"])
def test_a_report_gets_its_links_to_jaeger_from_export_and_keeps_them(tmp_path, collector, call):
    command = "watch" if call else "replay"
    (record,) = stored_run(tmp_path / call, marks_of({}), jaeger_ui=None, command=command).records
    page, link = tmp_path / call / "report.html", f"/trace/{record.request_id}"
    cli("report", tmp_path)
    assert link not in page.read_text()
    cli("export", tmp_path, "--otlp", collector.url, "--jaeger-ui", collector.url)
    assert collector.url + link in page.read_text()
    cli("report", tmp_path / call, "--jaeger-ui", "http://jaeger.test")
    cli("report", tmp_path / call)
    assert "http://jaeger.test" + link in page.read_text()
    cli("report", tmp_path, "--timings-only")
    cli("export", tmp_path, "--otlp", collector.url, "--jaeger-ui", collector.url)
    assert (collector.url + link in page.read_text(), "Hi there" in page.read_text()) == (True, False)


def decoded(post):
    (group,) = ExportTraceServiceRequest.FromString(post[2]).resource_spans
    return group


def test_otlp_carries_the_stored_spans_and_export_sends_them_again(tmp_path, monkeypatch, collector):
    with monkeypatch.context() as variables:
        variables.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        variables.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=secret")
        variables.setenv("OTEL_SERVICE_NAME", "my-bot")
        assert cli(*replay_arguments(tmp_path)).returncode == 0
    assert cli("export", tmp_path, "--otlp", collector.url).returncode == 0
    live, again = (post for post in collector.posts if post[0] != "/v1/metrics")
    assert (live[0], again[0], live[1]["x-key"]) == ("/v1/traces", "/v1/traces", "secret")
    assert decoded(live) == decoded(again)
    assert "my-bot" in [attribute.value.string_value for attribute in decoded(live).resource.attributes]
    stored = json.loads((tmp_path / "spans.jsonl").read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert [
        (span.trace_id.hex(), span.parent_span_id.hex(), span.name, span.kind, str(span.end_time_unix_nano))
        for span in decoded(live).scope_spans[0].spans
    ] == [
        (span["traceId"], span.get("parentSpanId", ""), span["name"], span["kind"], span["endTimeUnixNano"])
        for span in stored
    ]
    failed = cli("export", tmp_path, "--zipkin", f"127.0.0.1:{free_port()}")
    assert (failed.returncode, "took 0 of 1 trace" in failed.stderr) == (1, True)


def test_a_bots_own_tracer_gets_the_spans_that_are_stored(monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracer, "bots_tracer_provider", lambda: provider)
    first, failed = records(*marks_of({}, None))
    ours, bots = Pipe()
    (collector,) = collectors_for_call(None, None, ours)
    collector.offer(build_trace(failed, TraceContext("call", 10**18, {"llm": ("openai", "m")})))
    tracer.export_spans(bots.recv_bytes())
    spans = exporter.get_finished_spans()
    assert [
        (
            f"{span.context.span_id:016x}",
            span.name,
            span.kind.value + 1,
            span.status.description,
            span.end_time,
        )
        for span in spans
    ] == [
        (one["spanId"], one["name"], one["kind"], one["status"].get("message"), int(one["endTimeUnixNano"]))
        for one in spans_of(failed)
    ]
    assert [f"{link.context.trace_id:032x}" for link in spans[0].links] == [first.request_id]
    assert (spans[0].parent, spans[1].parent) == (None, spans[0].context)


def test_a_collector_that_never_answers_costs_one_warning(tmp_path, collector):
    collector.hangs = True
    result = cli(
        *replay_arguments(tmp_path, "--otlp", collector.url, turns=2),
        env={"OTEL_EXPORTER_OTLP_TIMEOUT": "900"},
    )
    assert result.returncode == 0
    (warning,) = result.stderr.splitlines()
    assert "2 of 2 traces did not reach" in warning
    assert len((tmp_path / "spans.jsonl").read_text().splitlines()) == 2
