"""Traces and metrics, read back from real receivers."""

import json
import re
import subprocess
from urllib.request import urlopen

import pytest

from tests.support.marks import caller, marks_of, records, reply
from tests.support.receivers import metric_points, running_prometheus, running_rotel
from tests.support.running import (
    BRIEF,
    QUESTION,
    ROOT,
    TURNSCOPE,
    cli,
    replay_arguments,
    set_flags,
    wait_until,
)
from tests.support.servers import free_port
from turnscope.instrumentation.marks.kinds import Cancel, SpeechStart
from turnscope.instrumentation.telemetry.outlets import open_metrics
from turnscope.results.reader import open_run


@pytest.mark.parametrize("way", ["http flag", "grpc flag", "grpc variables"])
def test_a_real_collector_decodes_the_traces_and_the_metrics(tmp_path, monkeypatch, way):
    with running_rotel(tmp_path) as rotel:
        flags, env = {
            "http flag": (
                ["--otlp", f"http://127.0.0.1:{rotel.http}"],
                {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
            ),
            "grpc flag": (["--otlp", f"grpc://127.0.0.1:{rotel.grpc}"], {}),
            "grpc variables": (
                [],
                {
                    "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
                    "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{rotel.grpc}",
                },
            ),
        }[way]
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        result = cli(*replay_arguments(tmp_path / "run", *flags, turns=2))
        assert (result.returncode, result.stderr) == (0, "")
        first, second = open_run(tmp_path / "run").records
        wait_until(lambda: second.request_id in rotel.received() and "turnscope.turns" in rotel.received())
        received = rotel.received()
    assert re.search(rf"Link #0.*?{first.request_id}", received, re.DOTALL)
    latency = re.search(r"Name: turnscope\.latency.*?Count: (\d+).*?Sum: ([\d.]+)", received, re.DOTALL)
    assert (int(latency[1]), float(latency[2])) == (
        2,
        pytest.approx((first.latency_ms + second.latency_ms) / 1000),
    )


@pytest.mark.parametrize("command", ["analyze", "load", "sweep"])
def test_every_command_that_makes_turns_sends_metrics(tmp_path, collector, command):
    sim = [QUESTION.audio, "--preset", "sim", *set_flags(BRIEF)]
    arguments = {
        "analyze": [ROOT / "tests/samples/format-1/call.wav"],
        "load": [*sim, "--calls", 1],
        "sweep": [*sim, "--vary", "turn.silence_ms=300"],
    }[command]
    cli(command, *arguments, "--out", tmp_path, "--otlp", collector.url)
    (body,) = (body for path, _, body in collector.posts if path == "/v1/metrics")
    assert (b"turnscope.latency" in body, command.encode() in body) == (True, True)


def test_a_run_can_be_scraped_while_it_goes_on(tmp_path):
    port = free_port()
    arguments = replay_arguments(tmp_path, "--prometheus", port, "--repeat", 1000)
    with subprocess.Popen(
        [TURNSCOPE, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as run:
        try:
            assert f"127.0.0.1:{port}".encode() in run.stderr.readline()
            counted = re.compile(rb'_count{[^}]*stage="llm"} [1-9]')
            wait_until(lambda: counted.search(urlopen(f"http://127.0.0.1:{port}/metrics").read()))
            taken = cli(*replay_arguments(tmp_path / "other", "--prometheus", port))
            assert (taken.returncode, "Choose another with --prometheus" in taken.stderr) == (2, True)
        finally:
            run.kill()


def test_each_query_of_the_dashboard_gives_the_true_figure_from_a_real_prometheus(tmp_path):
    port = free_port()
    metrics = open_metrics("watch", None, port)
    barge_in = [SpeechStart(at_ms=3305), Cancel(at_ms=3310, attempt=1), caller(3200, 5000)]
    cut = records(caller(1000, 2000), *reply(1, 2000, sounds_for_ms=580), *barge_in)[0]
    turns = [cut, *records(*marks_of({}, {}, None))]
    dashboard = json.loads((ROOT / "monitoring/grafana/dashboards/turnscope.json").read_text())
    with running_prometheus(tmp_path, port) as query:
        # These are the run's only turns, so each figure needs the first turn and the first barge-in.
        wait_until(lambda: query("sum(turnscope_turns_total)") == {(): 0})
        for record in turns:
            metrics.add(record)
        wait_until(lambda: query("sum(turnscope_turns_total)") == {(): 4})
        # increase() extrapolates, so ratios are only near.
        found = {
            (panel["title"], target["legendFormat"]): query(
                re.sub(r"\$__range|\$window", "5m", target["expr"]).replace("$simulated", "false")
            )
            for panel in dashboard["panels"]
            for target in panel["targets"]
        }
    assert all(found.values())
    assert found["Median wait for the answer", "median"][()] == pytest.approx(0.75)
    assert found["Turns with no answer", "no answer"][()] == pytest.approx(0.25, abs=0.1)
    assert found["Where the wait goes", "{{stage}}"]["llm",] == pytest.approx(0.23, abs=0.05)
    assert found["Stopping for a barge-in", "median"][()] == pytest.approx(0.125)


def test_turns_are_counted_by_their_standing():
    (timed,) = records(*marks_of({}))
    changes = [{}, {"outcome": "interrupted"}, {"outcome": "interrupted", "answer_ms": None}]
    changes += [{"outcome": "failed"}, {"left_out": "talked_over"}, {"closing": True}]
    points = metric_points(timed.model_copy(update={"early_replies": 1, **change}) for change in changes)
    counted = [one for one in points["turnscope.turns"] if one.value]
    assert {(one.attributes["standing"], one.attributes["outcome"]): one.value for one in counted} == {
        ("timed", "answered"): 1,
        ("timed", "interrupted"): 1,
        ("lost", "interrupted"): 1,
        ("lost", "failed"): 1,
        ("left_out", "left_out"): 1,
        ("left_out", "closing"): 1,
    }
    assert (points["turnscope.answer"][0].count, points["turnscope.cut_offs"][0].value) == (2, 4)
