import json
import re
import time
from multiprocessing import Pipe
from urllib.parse import quote

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.jaeger import fetch, running_jaeger
from tests.support.marks import caller, marks_of, records, reply, spans_of
from tests.support.running import cli, replay_arguments, wait_until
from tests.support.runs import stored_run
from tests.support.servers import free_port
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
