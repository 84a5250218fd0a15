"""Doubts, last words and a greeting that is cut."""

from tests.support.marks import caller, records, reply
from turnscope.instrumentation.marks.kinds import Audible, Cancel, Doubt, SoundEnd
from turnscope.instrumentation.marks.stored import mark_from_json, mark_to_json
from turnscope.instrumentation.stats.health import stall_doubt
from turnscope.judging.budgets import check_turns, parse_budgets
from turnscope.views.spreadsheet import turns_csv
from turnscope.views.wording import turn_remarks

FIRST = [caller(1000, 2000), *reply(1, 2000)]


def test_a_doubt_reaches_just_the_turns_that_it_touches_and_their_views():
    doubt = Doubt(at_ms=6100, until_ms=6200, reason="The echo is loud.")
    found = records(
        *FIRST, caller(5000, 6000), *reply(2, 6000), caller(9000, 10_000), *reply(3, 10_000), doubt
    )
    assert [record.doubts for record in found] == [[], ["The echo is loud."], []]
    assert (
        "In doubt: The echo is loud." in turn_remarks(found[1]),
        "The echo is loud." in turns_csv(found),
    ) == (True, True)


def test_a_goodbye_needs_no_reply_but_a_last_question_does():
    for words, closing in (("Thanks, bye.", True), ("Is it open?", False)):
        found = records(*FIRST, caller(5000, 6000, text=words))
        (verdict,) = check_turns(parse_budgets({"latency.p95": 800}), found)
        assert (found[1].closing, verdict.met) == (closing, closing)


def test_a_greeting_that_is_cut_has_a_stop_time():
    ending = SoundEnd(at_ms=1250, attempt=9, last_audible_ms=1250)
    greeting = [Audible(at_ms=100, attempt=9), Cancel(at_ms=1250, attempt=9), ending]
    assert records(*greeting, *FIRST)[0].greeting.stop_ms == 250


def test_stalls_are_summed_apart_from_other_doubts_once_they_are_stored_too():
    echo = Doubt(at_ms=6100, until_ms=6200, reason="The echo is loud.")
    marks = [caller(5000, 6000), *reply(1, 6000), stall_doubt(5100, 5350), echo, stall_doubt(6000, 6600)]
    (record,) = records(*(mark_from_json(mark_to_json(mark)) for mark in marks))
    summed, other = record.doubts
    assert summed.startswith("Turnscope itself stood still for 600 ms")
    assert (summed.endswith("of 2 stalls, which took 850 ms in all."), other) == (True, echo.reason)
