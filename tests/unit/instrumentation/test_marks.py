"""Typed marks, and the recorder of an attempt."""

import pytest
from pydantic import ValidationError

from tests.support.marks import caller, records, reply
from tests.support.running import ROOT, lines_of
from turnscope.instrumentation.marks.kinds import KINDS, Done, SttEnd, ToolEnd, ToolStart
from turnscope.instrumentation.marks.recorder import AttemptRecorder
from turnscope.instrumentation.marks.stored import mark_from_json, mark_to_json


def test_released_marks_are_written_back_as_they_were_stored():
    stored = lines_of(ROOT / "tests/samples/format-1/marks.jsonl")
    # A mark with no failure has no `error`, where format 1 gave it as null.
    stored = [{name: one for name, one in line.items() if (name, one) != ("error", None)} for line in stored]
    assert [mark_to_json(mark_from_json(line)) for line in stored] == stored


def test_a_mark_cannot_be_changed_or_given_another_kinds_field():
    mark = SttEnd(at_ms=1, status="ok")
    with pytest.raises(ValidationError):
        mark.text = "hello"
    with pytest.raises(ValidationError):
        mark.replace(chunk=1)


def test_the_manual_lists_every_kind_and_field():
    manual = (ROOT / "docs/run-folders.md").read_text()
    names = {*KINDS, *(name for kind in KINDS.values() for name in kind.model_fields)} - {"failure"}
    assert {name for name in names if f"`{name}`" not in manual} == set()


def test_an_attempt_ends_once():
    marks = []
    recorder = AttemptRecorder(marks.append, 7, "id")
    recorder.write(Done(at_ms=1, status="withdrawn"))
    recorder.write(Done(at_ms=2, status="played"))
    assert [(mark.attempt, mark.request_id, mark.status) for mark in marks] == [(7, "id", "withdrawn")]


@pytest.mark.parametrize(("names", "with_ids"), [("aa", True), ("ab", False)])
def test_overlapping_tool_calls_keep_their_own_times(names, with_ids):
    tools = []
    recorder = AttemptRecorder(tools.append, 1)
    slow = recorder.start(ToolStart(at_ms=2400, text=names[0]))
    quick = recorder.start(ToolStart(at_ms=2900, text=names[1]))
    recorder.end(ToolEnd(at_ms=3000, status="ok", text=names[1]), quick)
    recorder.end(ToolEnd(at_ms=3400, status="ok", text=names[0]), slow)
    stored = tools if with_ids else [mark.replace(operation=None) for mark in tools]
    (record,) = records(caller(1000, 2000), *reply(1, 2000, llm=1200), *stored)
    calls = [(one.start_ms, one.end_ms) for one in record.operations if one.service == "tool"]
    assert (calls, record.stages["tool"]) == ([(2400, 3400), (2900, 3000)], 1000)
