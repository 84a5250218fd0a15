"""Advice for a watched bot, on records whose waits are given one by one."""

import io
from html import unescape

import pytest
from rich.console import Console

from turnscope.calls.watched_imitation import own_code_ms
from turnscope.instrumentation.advice.ranking import advise
from turnscope.instrumentation.records.attempts import stage_totals
from turnscope.instrumentation.records.turn_record import (
    AppWait,
    CallerPause,
    FillerOrGreeting,
    Operation,
    Speculation,
    TurnRecord,
    TurnTimer,
    Wait,
)
from turnscope.instrumentation.stats.summary import summarize
from turnscope.views.advice import advice_section
from turnscope.views.document import Document, Paragraph, markdown, page, show

SENTENCE = "We can seat the four of you by the window."
HEARD, REPLY = "vad=250 stt=150", "llm=400 chunk=200 tts=100"
NAMES = {"hook": "on_user_turn_completed", "blocked_loop": "bot.py:31", "backlog": "Denoiser"}


def turn(waits, timer=None, decided_ms=None, **more):
    """`waits` is as `llm=400 hook=900`. With `decided_ms`, the LLM was asked before the turn was decided."""
    found, app, operations, now = [], [], list(more.pop("operations", ())), 0
    for stage, ms in (one.split("=") for one in waits.split()):
        times = {"start_ms": now, "end_ms": (now := now + int(ms))}
        found.append(Wait(stage="app" if stage in NAMES else stage, **times))
        app += [AppWait(kind=stage, name=NAMES[stage], **times)] if stage in NAMES else []
        if stage in ("llm", "tool", "tts"):
            text = {"tool": "find_table", "tts": SENTENCE}.get(stage)
            operations.append(Operation(service=stage, attempt=1, status="ok", used=True, text=text, **times))
    return TurnRecord(
        **{"turn": 2, "request_id": "", "outcome": "answered", "edges": "labels", "framework": "any"},
        **{"speech_start_ms": -1000, "speech_end_ms": 0, "answer_ms": now, "latency_ms": now},
        waits=found,
        stages=stage_totals(found),
        app_waits=app,
        operations=sorted(operations, key=lambda one: one.start_ms),
        turn_timer=timer and TurnTimer(name=timer[0], ms=timer[1]),
        decided_ms=decided_ms,
        speculation=decided_ms and Speculation(hit=True, saved_ms=0, discarded=0, wasted_ms=0),
        **more,
    )


def advice(turns, framework="pipecat", bot=None):
    return advise(turns, framework, {"bot": bot or {}, "tts": {}})


def saving(found, words):
    return next((one.mean_saving_ms for one in found if words in one.change), None)


def section(turns, framework="pipecat"):
    return advice_section(turns, summarize(turns).model_copy(update={"advice": advice(turns, framework)}))


def texts(turns):
    return [block.text for block in section(turns).blocks if isinstance(block, Paragraph)]


def quickstart(pauses=0):
    paused = [CallerPause(start_ms=-900, end_ms=-800)] * pauses
    quick = turn(f"{HEARD} {REPLY}", ("VADParams.stop_secs", 200), pauses=paused)
    slow = turn(f"{HEARD} turn=2850 {REPLY}", ("SmartTurnParams.stop_secs", 3000), pauses=paused)
    return [quick, slow, quick, slow, quick]


def test_a_time_out_in_the_slowest_turns_is_named_first_and_leads_once_its_cost_is_known():
    _, slowest, *changes, _ = texts(quickstart())
    assert slowest == (
        "The slowest turn took 3,950 ms. The cause is the turn stage: waiting for the decision that the turn "
        "is over (SmartTurnParams.stop_secs=3) added 2,850 ms in 2 of 5 turns. See change 4."
    )
    assert changes[0].startswith("1. Save 140 ms on average. Speak the first clause")
    assert changes[1].startswith("2. Save 300 ms on average. Make the LLM twice as fast")
    assert changes[3].startswith("4. Save 600 ms on average. Lower SmartTurnParams.stop_secs from 3 to 1.5.")
    first = advice(quickstart(pauses=6))[0]
    assert (first.mean_saving_ms, first.saving_ms, first.cut_offs) == (600, 0, 0)
    assert "SmartTurnParams(stop_secs=1.5)" in first.code


def test_the_cause_of_the_slowest_is_what_sets_them_apart_and_else_their_largest_stage():
    usual, hooked = turn(f"{HEARD} llm=900"), turn(f"{HEARD} hook=500 llm=900")
    slow = summarize([usual] * 18 + [hooked] * 2).slow_turns
    assert (slow.stage, slow.name, slow.added_ms, slow.turns) == ("app", NAMES["hook"], 500, 2)
    assert "Its largest stage is llm: 900 ms" in texts([usual] * 3)[1]
    # Another part of the bot's code, slow in the other turns, does not hide it.
    turns = [turn(f"{HEARD} blocked_loop=300 llm=900")] * 3 + [hooked]
    assert "(on_user_turn_completed) added 500 ms in 1 of 4 turns. See change 2." in texts(turns)[1]
    starved = turn(f"{HEARD} turn=300 llm=900", ("VADParams.stop_secs", 200), decision="Smart Turn")
    assert summarize([usual, starved]).slow_turns.name == "Smart Turn"
    assert summarize([turn("other=900")]).slow_turns is None


@pytest.mark.parametrize(
    ("framework", "setting", "least"),
    [("pipecat", "VADParams.stop_secs", 0.2), ("livekit", "min_silence_duration", 0.25)],
)
def test_a_vads_setting_is_read_and_never_guessed_from_its_delay(framework, setting, least):
    turns = [turn(f"vad=850 stt=150 {REPLY}")]
    assert [saving(advice(turns, framework, bot), setting) for bot in ({}, {setting: least})] == [None, None]
    found = advice(turns, framework, {setting: 0.8})
    assert saving(found, f"Lower {setting} from 0.8 to 0.4.") == (400 if framework == "livekit" else 150)


@pytest.mark.parametrize("waits", ["vad=850 llm=300 tts=100", "vad=850 stt=50 llm=250 tts=100"])
def test_a_quicker_vad_does_not_hurry_a_request_that_a_streaming_stt_began(waits):
    turns = [turn(waits, ("min_silence_duration", 800), decided_ms=900)]
    bot = {"min_silence_duration": 0.8, "stt_streams": True}
    assert saving(advice(turns, "livekit", bot), "min_silence_duration") == 0


def test_a_request_that_began_before_the_vad_counts_in_full():
    def early(by_ms):
        record = turn(f"vad=600 llm={450 - by_ms} tts=100", decided_ms=600)
        asked, spoken = record.operations
        began = {"start_ms": 600 - by_ms, "speculative": True, "timings": {"ttft_ms": 450}}
        return record.model_copy(update={"operations": [asked.model_copy(update=began), spoken]})

    assert saving(advice([early(200)], "livekit"), "Make the LLM twice as fast") == 225
    slow = summarize([early(200), early(200), early(20)]).slow_turns
    assert (slow.stage, slow.added_ms) == ("stt", 180)


def test_turns_of_about_one_length_have_no_slow_tail():
    turns = [turn(f"vad=250 llm={llm_ms} tool=2000") for llm_ms in (300, 300, 430, 430)]
    assert summarize(turns).slow_turns.turns == 0


def test_the_terminal_markdown_and_page_all_hold_the_lines_unbroken():
    turns = [turn(f"{HEARD} {REPLY}")]
    code = advice(turns, "livekit")[0].code
    document, out = Document("Title", "Verdict", [], advice=section(turns, "livekit")), io.StringIO()
    show(document, Console(file=out, width=40))
    assert "async def tts_node" in code
    assert [code in one for one in (out.getvalue(), markdown(document), unescape(page(document)))] == [
        True
    ] * 3


def test_a_bot_that_already_speaks_early_is_not_told_to():
    turns = [turn(f"{HEARD} {REPLY}")]
    for bot in ({"tts_node": "FirstClauseAgent"}, {"text_aggregation_mode": "token"}):
        assert saving(advice(turns, bot=bot), "first clause") is None


def test_the_second_request_after_a_tool_is_spared_and_a_tools_name_stays_in_its_comment():
    called = turn(f"{HEARD} llm=450 tool=20 {REPLY}")
    first = advice([called, turn(f"{HEARD} {REPLY}")])[0]
    assert (first.mean_saving_ms, "run_llm=False" in first.code, "find_table" in first.change) == (
        300,
        True,
        True,
    )
    assert saving(advice([turn(f"{HEARD} llm=450 tool=20 chunk=30 tts=100")]), "second LLM") is None
    renamed = [one.model_copy(update={"text": "a\nb"}) for one in called.operations]
    assert "\nb" not in advice([called.model_copy(update={"operations": renamed})])[0].code


def test_a_request_that_waits_for_a_filler_gains_from_a_shorter_filler_and_not_from_its_tool():
    voiced = Operation(service="tts", attempt=1, status="ok", used=True, start_ms=700, end_ms=750)
    filler = FillerOrGreeting(start_ms=701, end_ms=2000, text="Let me look.")
    found = advice(
        [turn(f"{HEARD} llm=400 tool=200 playout=1000 {REPLY}", filler=filler, operations=[voiced])]
    )
    waits = f"{HEARD} llm=400 tool=200 playout=1000 hook=900 {REPLY}"
    assert saving(advice([turn(waits, filler=filler, operations=[voiced])]), NAMES["hook"]) == 900
    wanted = ("Make the tool", "Say half as much", "second LLM request", "the line")
    assert [saving(found, words) for words in wanted] == [0, 650, 600, None]


@pytest.mark.parametrize("kind", NAMES)
def test_the_bots_own_code_is_named_with_all_of_its_time(kind):
    waits = f"backlog=900 {HEARD} {REPLY}" if kind == "backlog" else f"{HEARD} {kind}=900 {REPLY}"
    first = advice([turn(waits)])[0]
    assert (first.stage, first.mean_saving_ms, NAMES[kind] in first.change) == ("app", 900, True)


def test_a_hook_beside_a_speculative_request_hides_the_llm_and_saves_only_down_to_it():
    # It runs from the decision at 550 until 1,450, and the first sentence is written at 1,000.
    hooked = turn(f"{HEARD} llm=400 chunk=200 hook=450 tts=100", ("endpointing.min_delay", 500), 550)
    found = advice([hooked], "livekit")
    assert [saving(found, words) for words in ("on_user_turn", "Make the LLM", "min_delay")] == [450, 0, 150]


def test_a_hook_that_starts_before_the_decision_saves_only_down_to_it():
    slow_node = turn(f"{HEARD} hook=1800 llm=200 tts=100", decided_ms=1500)
    assert saving(advice([slow_node.model_copy(update={"speculation": None})]), NAMES["hook"]) == 900


def test_a_what_if_keeps_the_bots_own_time_but_not_twice():
    request = Operation(service="llm", attempt=1, status="ok", used=True, start_ms=700, end_ms=2000)
    record = turn(f"backlog=100 {HEARD} hook=200 blocked_loop=900 {REPLY}", operations=[request])
    assert own_code_ms(record) == 300


def test_tts_that_is_held_until_the_decision_can_start_before_it():
    held = turn(f"{HEARD} llm=400 chunk=200 turn=550 tts=300", ("endpointing.min_delay", 1500), 1550)
    switches = {"preemptive_generation.enabled": True, "preemptive_generation.preemptive_tts": False}
    found = advice([held], "livekit", switches)
    assert (found[0].setting, found[0].mean_saving_ms) == ("preemptive_generation.preemptive_tts=True", 300)
    assert [saving(found, words) for words in ("Make the LLM", "from 1.5 to 0.95")] == [0, 550]
    assert saving(advice([held], "livekit", dict.fromkeys(switches, True)), "preemptive") is None


def test_the_line_is_named_when_it_is_long():
    far = [turn(f"playout=400 {HEARD} {REPLY} playout=400")]
    assert any("400 ms on average. Halve the delay of the line" in text for text in texts(far))
    ours = advise(far, "turnscope", {"line": {"delay_ms": 400}})[0]
    assert (ours.setting, ours.mean_saving_ms) == ("line.delay_ms=200", 400)
    assert saving(advice([turn(f"{HEARD} {REPLY} playout=40")]), "line") is None


@pytest.mark.parametrize("answered", [0, 3])
def test_failures_come_before_speed(answered):
    timed = turn(f"{HEARD} {REPLY}")
    lost = timed.model_copy(update={"outcome": "failed", "blame": "tool", "error_kind": "timeout"})
    turns = [lost, *[timed] * answered, lost]
    assert texts(turns)[0] == "Before any speed, mend the 2 turns with no answer: a tool timed out."
    assert advice(turns)[0].kind == "failure"
