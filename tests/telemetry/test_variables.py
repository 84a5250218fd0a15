"""The standard variables, and what is said when a collector refuses."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support.marks import marks_of, records
from tests.support.servers import free_port
from turnscope.core.notices import Notice
from turnscope.instrumentation.telemetry import destinations
from turnscope.instrumentation.telemetry.export import open_collectors
from turnscope.instrumentation.telemetry.names import provider_name
from turnscope.instrumentation.telemetry.outlets import Outlets, open_metrics
from turnscope.instrumentation.telemetry.spans import TraceContext, build_trace

BASE = {"EXPORTER_OTLP_ENDPOINT": "http://h:1/otlp/"}


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)


@pytest.mark.parametrize(
    ("flag", "variables", "expected"),
    [
        (None, {}, []),
        (None, BASE, ["http://h:1/otlp/v1/traces", "http://h:1/otlp/v1/metrics"]),
        (None, BASE | {"METRICS_EXPORTER": "none"}, ["http://h:1/otlp/v1/traces"]),
        (None, BASE | {"TRACES_EXPORTER": "none"}, ["http://h:1/otlp/v1/metrics"]),
        (None, BASE | {"SDK_DISABLED": "true"}, []),
        (None, {"EXPORTER_OTLP_TRACES_ENDPOINT": "http://h/t"}, ["http://h/t"]),
        (None, {"EXPORTER_OTLP_PROTOCOL": "grpc"}, []),
        (None, {"EXPORTER_OTLP_PROTOCOL": "grpc", "TRACES_EXPORTER": "otlp"}, ["http://localhost:4317"]),
        ("h:2", BASE, ["http://h:2/v1/traces", "http://h:2/v1/metrics"]),
        ("http://h/own", {}, ["http://h/own"]),
        ("grpcs://h:2", {}, ["https://h:2", "https://h:2"]),
    ],
)
def test_where_each_signal_goes(monkeypatch, flag, variables, expected):
    set_variables(monkeypatch, variables)
    found = [*destinations.trace_receivers(flag, None), destinations.metric_receiver(flag)]
    assert [receiver.url for receiver in found if receiver] == expected


@pytest.mark.parametrize(("value", "seconds"), [("10000", 10), ("250", 0.25), ("10", 10)])
def test_the_timeout_is_in_milliseconds_unless_it_can_only_be_seconds(monkeypatch, value, seconds):
    set_variables(monkeypatch, BASE | {"EXPORTER_OTLP_TIMEOUT": value})
    assert destinations.metric_receiver(None).timeout_s == seconds


def test_grpc_in_the_variables_without_the_extra_is_only_a_warning(monkeypatch):
    set_variables(monkeypatch, BASE | {"EXPORTER_OTLP_PROTOCOL": "grpc"})
    monkeypatch.setattr(destinations, "find_spec", lambda _: None)
    with pytest.warns(Notice, match="OTEL_TRACES_EXPORTER=none"):
        assert open_collectors(None, None) == []


def send(url, turns=1, wait_s=30):
    outlets = Outlets(open_collectors(url, None), open_metrics("replay", url, None))
    for record in records(*marks_of(*[{}] * turns)):
        outlets.offer(build_trace(record, TraceContext("call", time.time_ns())), record)
    return outlets.finish(wait_s)


@pytest.mark.parametrize(
    ("status", "remedy"),
    [(401, "OTEL_EXPORTER_OTLP_HEADERS"), (404, "Check the path"), (400, "its own log"), (429, "limits")],
)
def test_a_refusal_is_reported_as_itself(monkeypatch, collector, status, remedy):
    # Too short for a second try, so the SDK gives up on a 429 without a word of why.
    set_variables(monkeypatch, {"EXPORTER_OTLP_TIMEOUT": "790"})
    collector.statuses = {"/v1/traces": status}
    (warning,), _ = send(collector.url)
    assert (f"HTTP {status}" in warning, remedy in warning) == (True, True)


@pytest.fixture
def grpc_port():
    """A gRPC server that wants a key for traces, and has no service for metrics."""
    refuse = grpc.unary_unary_rpc_method_handler(
        lambda _, call: call.abort(grpc.StatusCode.UNAUTHENTICATED, "no key")
    )
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, {"Export": refuse})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port
    server.stop(None)


def test_a_grpc_refusal_is_reported_as_itself(grpc_port):
    (warning,), of_metrics = send(f"grpc://127.0.0.1:{grpc_port}")
    assert warning.endswith("UNAUTHENTICATED, no key. Check the key in OTEL_EXPORTER_OTLP_HEADERS.")
    assert of_metrics is None


def test_the_wrong_protocol_or_scheme_is_called_that(monkeypatch, collector, grpc_port):
    set_variables(monkeypatch, {"EXPORTER_OTLP_TIMEOUT": "790"})
    assert "Check the protocol" in send(f"http://127.0.0.1:{grpc_port}")[0][0]
    assert "Check the scheme" in send(collector.url.replace("http:", "https:"))[0][0]


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_collector_that_is_down_is_called_that(monkeypatch, scheme):
    set_variables(monkeypatch, {"EXPORTER_OTLP_TIMEOUT": "2500"})
    (warning,), _ = send(f"{scheme}://127.0.0.1:{free_port()}")
    assert ("refused" in warning, warning.endswith("Check that it is running.")) == (True, True)


def test_a_collector_that_takes_no_metrics_is_a_fault_only_if_they_were_asked_for(monkeypatch, collector):
    collector.statuses = {"/v1/metrics": 404}
    assert send(collector.url) == ([], None)
    set_variables(monkeypatch, {"METRICS_EXPORTER": "otlp"})
    assert "HTTP 404" in send(collector.url)[1]


def test_the_sampler_drops_traces_but_no_metrics(monkeypatch, collector):
    set_variables(monkeypatch, {"TRACES_SAMPLER": "always_off"})
    assert (send(collector.url), [post[0] for post in collector.posts]) == (([], None), ["/v1/metrics"])


def test_traces_that_wait_for_a_distant_collector_go_together(collector):
    answer = collector.post
    collector.post = lambda *request: (time.sleep(0.3), answer(*request))
    assert send(collector.url, turns=60) == ([], None)
    assert len(collector.posts) < 20


def test_providers_have_the_conventions_names():
    names = ["OpenAILLMService", "GroqSTTService", "AWSBedrockLLMService", "CartesiaHttpTTSService", "local"]
    assert list(map(provider_name, names)) == ["openai", "groq", "aws.bedrock", "cartesia", "local"]


def test_a_watched_bot_keeps_the_prometheus_port_of_its_own_variables(monkeypatch):
    set_variables(monkeypatch, {"METRICS_EXPORTER": "prometheus", "EXPORTER_PROMETHEUS_PORT": "0"})
    assert open_metrics("watch", None, None) is None
    assert open_metrics("replay", None, None).scrape_url.startswith("http://127.0.0.1:")
