"""Who is named for a turn with no answer, and which turns count."""

import pytest

from tests.support.marks import caller, changed, marks_of, records, reply, until
from turnscope.core.errors import own_failure
from turnscope.core.failure import Failure
from turnscope.instrumentation.marks.kinds import (
    CallEnd,
    Cancel,
    Done,
    Doubt,
    FillerStart,
    LlmEnd,
    LlmStart,
    LlmToken,
    Silence,
    SpeechStart,
    SttEnd,
    TtsAudio,
    TtsStart,
    TurnEnd,
    every,
)
from turnscope.instrumentation.records.ledger import Ledger, rebuild
from turnscope.instrumentation.stats.health import HealthMonitor, stall_doubt
from turnscope.instrumentation.stats.summary import summarize
from turnscope.judging.budgets import check_turns, parse_budgets
from turnscope.judging.verdict import call_failure
from turnscope.results.manifest import Manifest
from turnscope.results.reader import Run
from turnscope.views.facts import summary_facts
from turnscope.views.results import ResultView
from turnscope.views.wording import turn_remarks

FIRST = [caller(1000, 2000), *reply(1, 2000)]
ASKED, REPLY = caller(5000, 6000), reply(2, 6000)
REPLAY = Manifest(command="replay")


def ended(*marks, **end):
    return rebuild([*sorted([*FIRST, *marks], key=lambda mark: mark.at_ms), CallEnd(**end)])


def within_budget(found):
    return all(one.met for one in check_turns(parse_budgets({"latency.p95": 800, "failures": 0}), found))


@pytest.mark.parametrize(
    ("reached", "party", "note"),
    [
        (Silence, "stt", "the STT service had not answered"),
        (LlmStart, "llm", "the LLM had not answered"),
        (LlmToken, "llm", "the LLM was still reasoning"),
        (TtsStart, "tts", "the TTS service had not answered"),
        (TtsAudio, "tts", "the TTS service had sent only silence"),
    ],
)
def test_the_service_that_the_caller_gave_up_on_is_named(reached, party, note):
    found = records(*FIRST, ASKED, *until(REPLY, reached), caller(21_000, 22_000), *reply(3, 22_000))
    assert (found[1].outcome, found[1].blame) == ("unanswered", party)
    assert found[1].note == f"{note} when the caller went on"
    assert "1 turn got no answer" in call_failure(REPLAY, found)
    assert check_turns(parse_budgets({"failures": 0}), found)[0].stage == party


def test_a_caller_who_goes_on_at_once_is_not_held_against_a_service():
    withdrawn = [kind(at_ms=6500, attempt=2) for kind in (Cancel, LlmEnd, Done)]
    assert records(*FIRST, ASKED, *until(REPLY, LlmStart), *withdrawn)[1].blame == "agent"


@pytest.mark.parametrize(("reference", "party"), [("hello", "stt"), (None, "input")])
def test_an_empty_transcript_is_the_services_fault_only_if_words_were_said(reference, party):
    marks = changed(until(REPLY, SttEnd), SttEnd, text="")
    assert records(*FIRST, caller(5000, 6000, text=reference), *marks)[1].blame == party


def test_a_silent_agent_fails_a_call_but_analyze_only_reports_it():
    found = records(caller(1000, 2000, recorded=True))
    assert "because of the agent: no reply followed" in call_failure(Manifest(command="call"), found)
    assert call_failure(Manifest(command="analyze", subject="recording"), found) is None
    assert ("No answer", "caused by the agent in 1 turn") in summary_facts(summarize(found))


def test_a_filler_is_no_answer():
    (record,) = records(
        caller(1000, 2000, recorded=True), *reply(1, 2000), FillerStart(at_ms=2750, attempt=1)
    )
    assert (record.blame, within_budget([record])) == ("agent", False)


@pytest.mark.parametrize(
    "end",
    [{"at_ms": 6500, "early": True}, {"at_ms": 19_000, "early": True}, {"at_ms": 6500, "unscripted": True}],
)
@pytest.mark.parametrize("more", [[], [TurnEnd(at_ms=6450)]])
def test_a_turn_that_the_user_or_the_machine_cut_short_counts_against_nobody(end, more):
    found = ended(ASKED, *until(REPLY, LlmStart), *more, **end)
    assert (found[1].left_out, found[1].blame) == ("cut_short", None)
    assert (within_budget(found), call_failure(REPLAY, found)) == (True, None)
    assert summarize(found).outcomes["unanswered"] == 0


def test_a_person_who_hangs_up_after_a_long_silence_was_left_unanswered():
    assert ended(ASKED, *until(REPLY, LlmStart), at_ms=14_000, unscripted=True)[1].blame == "llm"


@pytest.mark.parametrize(
    ("error", "party"),
    [(Failure("agent", "dropped", "it hung up"), "agent"), (own_failure(KeyError("x")), "turnscope")],
)
def test_what_ended_the_call_is_named_for_the_turn_that_was_open(error, party):
    found = ended(ASKED, at_ms=6500, early=True, failure=error)
    assert [(one.outcome, one.blame) for one in found] == [("answered", None), ("failed", party)]


def test_a_stall_takes_just_the_turn_that_it_touched_out_of_the_figures():
    found = records(*marks_of({}, {"llm": 2500}, {}), stall_doubt(11_400, 13_600))
    assert [(one.left_out, len(one.doubts)) for one in found] == [(None, 0), ("stall", 1), (None, 0)]
    summary = summarize(found)
    assert (summary.latency_ms.n, summary.latency_ms.p95, summary.stages["llm"].p95) == (2, 750, 230)
    assert (within_budget(found), call_failure(REPLAY, found)) == (True, None)
    assert "This turn is left out of the figures." in turn_remarks(found[1])


def test_a_run_whose_every_turn_stalled_was_not_measured_and_is_not_green():
    assert "could not be judged" in call_failure(
        REPLAY, records(*marks_of({"llm": 2500}), stall_doubt(6400, 8600))
    )


def test_a_short_stall_and_other_doubts_leave_a_turn_in_the_figures():
    for doubt in (stall_doubt(6100, 6350), Doubt(at_ms=6100, until_ms=9000, reason="The echo is loud.")):
        found = records(*FIRST, ASKED, *REPLY, doubt)
        assert (len(found[1].doubts), summarize(found).latency_ms.n) == (1, 2)


@pytest.mark.parametrize(
    ("error", "party", "left_out"),
    [
        (Failure("llm", "timeout", "late"), "machine", "stall"),
        (Failure("llm", "refused", "it timed out"), "llm", None),
    ],
)
def test_a_stall_excuses_a_missed_deadline_but_not_a_refusal(error, party, left_out):
    failure = LlmEnd(at_ms=9400, attempt=2, status="failed", failure=error)
    found = records(*FIRST, ASKED, *until(REPLY, LlmStart), failure, stall_doubt(6400, 9400))
    assert (found[1].blame, found[1].left_out) == (party, left_out)
    assert call_failure(REPLAY, found)


def test_a_brief_stall_does_not_excuse_a_long_silence():
    found = ended(caller(5000, 6000, recorded=True), stall_doubt(7000, 7600), at_ms=21_000)
    assert (found[1].blame, found[1].left_out, within_budget(found)) == ("agent", None, False)


def test_the_frames_that_queue_behind_a_stall_make_one_doubt():
    marks = []
    monitor = HealthMonitor(marks.append)
    for due_ms in range(20, 10_000, 20):
        done_ms = max(due_ms, 5000 + due_ms / 1000) if due_ms >= 2000 else due_ms
        monitor.frame(due_ms, done_ms, done_ms)
    (doubt,) = every(marks, Doubt)
    assert (doubt.at_ms, doubt.stall, doubt.until_ms > 5002) == (2000, True, True)


def test_a_slow_first_request_is_called_cold(tmp_path):
    def said(*turns):
        return " ".join(ResultView(Run(tmp_path, REPLAY, records(*marks_of(*turns)))).document.caveats)

    assert "first llm request looks cold: it took 2,000 ms" in said({"llm": 2000}, {}, {})
    assert "cold" not in said({"llm": 2000}, {}, {"llm": 1900}) + said({"llm": 300}, {}, {})


def test_marks_do_not_pile_up_while_nobody_speaks():
    ledger = Ledger()
    for mark in [*reply(1, 0), *[SpeechStart(at_ms=3000)] * 50_000, ASKED, *REPLY]:
        ledger.add(mark)
    assert len(ledger._marks) < 21_000
    (record,) = ledger.add(CallEnd(at_ms=9000))
    assert (record.greeting.start_ms, record.latency_ms) == (750, 750)
