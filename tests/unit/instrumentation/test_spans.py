"""A record as a trace."""

import json
import re

from tests.support.marks import caller, changed, records, reply, spans_of
from turnscope.instrumentation.marks.kinds import Cancel, SoundEnd, SpeechStart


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
    assert children(spans, "turn") == {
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
