"""The turns behind a comparison's finding."""

from pathlib import Path

from tests.support.marks import marks_of, records
from tests.support.runs import run_of
from turnscope.instrumentation.records.turn_record import BargeIn, Overlap
from turnscope.judging.compare import compare
from turnscope.judging.samples import compared
from turnscope.views.comparison import comparison_document

TURNS = records(*marks_of(*[{}] * 12))
HEARD = Overlap(onset_ms=1, end_ms=2, expected="continue", result="resumed")


def changed(numbers, **fields):
    return [one.model_copy(update=fields) if one.turn in numbers else one for one in TURNS]


def anchors(before, after, **details):
    result = compare(compared(run_of(before)), compared(run_of(after, **details)))
    first = comparison_document(result, Path()).troubles[0]
    return [row[0].href.partition("#")[2] for row in first.blocks[0].rows]


def test_more_cut_offs_lead_to_the_turns_that_cut_the_caller_off():
    assert anchors(TURNS, changed(range(6, 13), early_replies=1))[:2] == ["turn-6", "turn-7"]


def test_more_mistakes_lead_to_the_sound_that_was_mistaken():
    wrong = HEARD.model_copy(update={"result": "stopped"})
    before, after = changed(range(13), overlaps=[HEARD] * 2), changed(range(4, 13), overlaps=[HEARD, wrong])
    assert anchors(before, after)[0] == "turn-4-overlap-2"


def test_a_call_that_ended_early_leads_to_its_last_turn():
    assert anchors(TURNS, TURNS[:5], status="stopped", error="it hung up", blame="agent") == ["turn-5"]


def test_a_stop_that_only_b_has_did_not_rise():
    before = changed(range(1, 5), barge_in=BargeIn(onset_ms=1, stop_ms=100))
    after = changed(range(1, 13), barge_in=BargeIn(onset_ms=1, stop_ms=400))
    assert anchors(before, after) == ["turn-1", "turn-2", "turn-3", "turn-4"]
