import pytest

from tests.support.marks import caller, changed, records, reply
from turnscope.core.failure import Failure
from turnscope.instrumentation.marks.kinds import LlmEnd
from turnscope.instrumentation.stats.health import HealthMonitor, HealthTally
from turnscope.instrumentation.stats.percentiles import percentiles
from turnscope.instrumentation.stats.summary import summarize
from turnscope.instrumentation.stats.word_errors import word_errors


def test_a_percentile_of_nothing_is_null():
    assert (percentiles([None]).n, percentiles([None]).p50) == (0, None)


def test_percentiles_say_when_they_rest_on_too_few_samples():
    assert percentiles(range(19)).too_few == ["p95", "p99"]
    assert (percentiles(range(101)).too_few, percentiles(range(101)).p95) == ([], 95)


def test_failed_turns_are_counted_but_not_timed():
    broken = changed(
        reply(2, 6000, llm=5), LlmEnd, status="failed", failure=Failure("llm", "dropped", "cut off")
    )
    summary = summarize(records(caller(1000, 2000), *reply(1, 2000), caller(5000, 6000), *broken))
    assert (summary.outcomes["failed"], summary.latency_ms.n, summary.latency_ms.p50) == (1, 1, 750)
    assert summary.largest_stage == "llm"


def test_speech_that_was_never_heard_is_all_errors():
    turns = records(
        caller(1000, 2000, text="hello"), *reply(1, 2000), caller(5000, 6000, text="one two three")
    )
    assert summarize(turns).wer.rate == 0.75


@pytest.mark.parametrize(
    ("reference", "transcript", "language", "expected"),
    [
        ("the amount is one hundred and thirty five dollars", "The amount is $135.", "en", (0, 9)),
        ("seven one five one three", "715-13", "en", (0, 5)),
        ("uh eleven a m [noise]", "11 A.M.", "en", (0, 3)),
        ("that's all", "That’s tall, OK?", "en", (2, 2)),
        ("two words", "", "en", (2, 2)),
        ("今天天气好", "今天天器好。", "zh", (1, 5)),
        ("zwei Äpfel", "2 äpfel", "de", (0, 2)),
    ],
)
def test_word_errors(reference, transcript, language, expected):
    assert word_errors(reference, transcript, language) == expected


def health_of(lags_ms):
    marks = []
    monitor = HealthMonitor(marks.append)
    for index, lag_ms in enumerate(lags_ms):
        monitor.frame(index * 20, index * 20 + lag_ms, index * 20 + lag_ms + 1)
    monitor.flush()
    return HealthTally(marks).result()


def test_steady_pacing_is_valid():
    health = health_of([1.2] * 500)
    assert (health.valid, health.pacing_lag_p99_ms, health.frames, health.stalls) == (True, 1.5, 500, 0)


def test_a_stall_is_counted_once_and_puts_the_run_in_doubt():
    health = health_of([1] * 200 + list(range(400, 0, -19)) + [1] * 200)
    assert (health.valid, health.stalls, health.longest_stall_ms, len(health.reasons)) == (False, 1, 401, 2)
