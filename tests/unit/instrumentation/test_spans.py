"""A record as a trace."""

import json
import re

import pytest

from tests.support.marks import caller, changed, records, reply, spans_of
from turnscope.instrumentation.marks.kinds import AnswerStart, Cancel, FillerStart, SoundEnd, SpeechStart


def length_ms(span):
    return (int(span["endTimeUnixNano"]) - int(span["startTimeUnixNano"])) / 1e6


def children(spans, name):
    parent = next(span for span in spans if span["name"] == name)
    return {span["name"]: length_ms(span) for span in spans if span.get("parentSpanId") == parent["spanId"]}


def test_the_trace_says_what_the_record_says():
    cut = changed(reply(1, 2000), SoundEnd, 3331, last_audible_ms=3330, status="cancelled")
    marks = SpeechStart(at_ms=3305), Cancel(at_ms=3310, attempt=1)
    record, _ = records(caller(1000, 2000), *cut, caller(3200, 4000), *marks)
    spans = spans_of(record)
    assert children(spans, "response") == record.stages
    assert children(spans, "barge_in") == record.barge_in.stages
    assert children(spans, "voice_turn") == {
        "caller_speech": 1000,
        "response": 750,
        "transcribe": 150,
        "chat m": 290,
        "synthesize": 80,
        "playback": 581,
        "barge_in": 130,
    }
    assert len({span["spanId"] for span in spans}) == len(spans)


def test_words_enter_spans_only_when_asked_for():
    (record,) = records(caller(1000, 2000, source="private.wav"), *reply(1, 2000, text="private words"))
    assert not re.search("private|Hi there", json.dumps(spans_of(record)))
    assert "private words" in json.dumps(spans_of(record, with_text=True))


def tags(span):
    return {one["key"]: next(iter(one["value"].values())) for one in span["attributes"]}


def test_the_response_runs_through_a_filler_to_the_answer():
    filler = FillerStart(at_ms=2750, attempt=1), AnswerStart(at_ms=3200, attempt=1)
    (record,) = records(caller(1000, 2000), *reply(1, 2000), *filler)
    spans = spans_of(record)
    assert (record.latency_ms, record.answer_ms, children(spans, "voice_turn")["response"]) == (
        750,
        1200,
        1200,
    )
    response = next(span for span in spans if span["name"] == "response")
    assert sum(length_ms(span) for span in spans if span.get("parentSpanId") == response["spanId"]) == 1200


@pytest.mark.parametrize(
    ("change", "standing", "over_800"),
    [
        ({}, "timed", False),
        ({"answer_ms": None}, "lost", True),
        ({"outcome": "failed"}, "lost", True),
        ({"left_out": "cut_short", "answer_ms": 900}, "left_out", None),
    ],
)
def test_a_turn_is_over_a_limit_as_a_budget_would_find_it(change, standing, over_800):
    (record,) = records(caller(1000, 2000), *reply(1, 2000))
    root = tags(spans_of(record.model_copy(update=change))[0])
    assert (root["turnscope.standing"], root.get("turnscope.over_800_ms")) == (standing, over_800)
