"""What each change would save, on lists of marks."""

import random

import pytest

from tests.support.marks import caller, changed, records, reply, until
from turnscope.config.loading import load_settings
from turnscope.core.failure import Failure
from turnscope.instrumentation.advice.ranking import advise
from turnscope.instrumentation.marks.kinds import (
    Cancel,
    Connected,
    Done,
    LlmEnd,
    Release,
    Silence,
    SttEnd,
    TtsEnd,
    TtsStart,
)
from turnscope.instrumentation.records.waterfall import waterfall
from turnscope.instrumentation.stats.summary import summarize
from turnscope.views.advice import advice_section, judgement

SENTENCE = "We can seat the four of you by the window."


def turn(number, setting="turn.silence_ms=200", decided_ms=None, pause_ms=0, tokens=None, **delays):
    """With `decided_ms`, the reply is a guess, and is held until then."""
    end_ms = number * 10_000 + 4000
    name, _, value = setting.partition("=")
    setting_ms = float(value) * (1 if name.endswith("_ms") else 1000)
    marks = changed(reply(number, end_ms, **delays), Release, setting=name, setting_ms=setting_ms)
    marks = changed(changed(marks, TtsStart, text=SENTENCE), LlmEnd, input_tokens=tokens)
    if decided_ms:
        marks = changed(changed(marks, Release, end_ms + decided_ms), Silence, speculative=True)
    if pause_ms:
        guess = until(reply(100 + number, end_ms - 3000, **delays), SttEnd)
        marks += guess
        marks += [kind(at_ms=guess[0].at_ms + pause_ms, attempt=100 + number) for kind in (Cancel, Done)]
    return [caller(end_ms - 4000, end_ms), *marks]


def advice(turns, *overrides, framework="turnscope"):
    settings = load_settings("sim", None, list(overrides)).model_dump(mode="json")
    return advise(records(*(mark for marks in turns for mark in marks)), framework, settings)


def savings(found):
    return {one.setting or one.stage: one.saving_ms for one in found}


def test_in_a_plain_cascade_each_stage_gives_half_of_itself_and_the_llm_has_two():
    found = advice([turn(1, llm=600, chunk=200, silence=90)])
    assert savings(found) == {
        "llm": 400,
        "turn.speculate=true": 170,
        "tts.first_clause_words=3": 140,
        "vad.stop_ms=100": 100,
        "tts.trim_silence=true": 90,
        "stt": 75,
        "tts": 40,
    }
    assert [one.saving_ms for one in found] == [170, 140, 90, 400, 75, 40, 100]
    assert "llm and chunk stages are both the LLM" in found[3].change


def test_a_wait_that_hides_stt_is_named_and_the_vad_is_not():
    found = savings(advice([turn(1, "turn.silence_ms=450", turn=100)], "turn.silence_ms=450"))
    # Below 350 the transcript is what the turn waits for.
    assert (found["turn.silence_ms=350"], found["vad.stop_ms=100"], found["stt"]) == (100, 0, 0)


def test_a_guess_saves_only_down_to_the_decision():
    overrides = ["turn.speculate=true", "turn.silence_ms=600"]
    # Its audio is ready at 640, and the turn is decided at 610.
    found = advice([turn(1, "turn.silence_ms=600", 610, vad=40, llm=310)], *overrides)
    assert (savings(found)["llm"], savings(found)["turn.silence_ms=300"]) == (30, 0)
    held = [turn(1, "turn.silence_ms=900", 910, vad=40, playout=370)]
    found = advice(held, *overrides)
    assert (found[0].setting, found[0].saving_ms) == ("turn.silence_ms=550", 350)
    assert all("would save nothing" in one.change for one in found[1:])
    turns = records(*held[0])
    shown = advice_section(turns, summarize(turns).model_copy(update={"advice": found}))
    assert [block.text for block in shown.blocks[3:]] == [
        "A faster STT, LLM or TTS would save nothing.",
        "1 turn is too few to be sure. Time at least 10.",
    ]


def test_a_shorter_wait_is_charged_with_the_pauses_that_it_would_not_outlast():
    # A reply sounds 1,190 ms after a pause is noticed, and would at 690.
    turns = [
        turn(n, "turn.silence_ms=1000", turn=650, pause_ms=ms) for n, ms in enumerate((0, 600, 800, 1100), 1)
    ]
    (shorter,) = (
        one for one in advice(turns, "turn.silence_ms=1000") if one.setting == "turn.silence_ms=500"
    )
    assert (shorter.saving_ms, shorter.cut_offs, "3 pauses" in shorter.change) == (500, 2, True)


@pytest.mark.parametrize(
    ("framework", "setting", "sentence"),
    [
        ("pipecat", "SmartTurnParams.stop_secs=3", "Lower SmartTurnParams.stop_secs from 3 to 1.5."),
        ("livekit", "endpointing.max_delay=3", "Lower endpointing.max_delay from 3 to 1.5."),
    ],
)
def test_a_watched_bot_is_advised_in_its_own_terms(framework, setting, sentence):
    found = advice([turn(1, setting, turn=2700)], framework=framework)
    largest = max(found, key=lambda one: one.saving_ms)
    assert (largest.change.startswith(sentence), largest.saving_ms) == (True, 1500)
    assert not [
        one.change
        for one in found
        if "turn." in one.change[:-1].replace("turn. ", "") or ".model" in one.change
    ]


def test_a_cold_connection_and_a_long_history_are_blamed_only_on_evidence():
    def about(word, turns):
        return [one.saving_ms for one in advice(turns) if word in one.change]

    cold = [*turn(1, tts=300), Connected(at_ms=15_000, attempt=1, service="tts", took_ms=220)]
    assert (about("warm", [cold]), about("warm", [turn(1, tts=300)])) == ([220], [])
    growing = [turn(n, tokens=100 * n, llm=200 + 50 * n) for n in range(1, 12)]
    assert about("history", growing) == [150]
    for seed in range(20):
        draws = random.Random(seed)
        assert (
            about("history", [turn(n, tokens=100 * n, llm=draws.gauss(400, 60)) for n in range(1, 12)]) == []
        )


def test_a_vad_that_noise_holds_open_is_named():
    assert advice([turn(1, vad=1250)])[0].setting == "vad.provider=silero"


@pytest.mark.parametrize(("llm_ms", "grade"), [(20, "good"), (280, "good"), (281, "fair"), (981, "bad")])
def test_the_judgement_turns_at_800_and_1500_ms_and_no_failure_is_good(llm_ms, grade):
    turns = records(*turn(1, llm=llm_ms))
    assert judgement(summarize(turns))[0] == grade
    turns = records(
        *turn(1, llm=llm_ms),
        caller(30_000, 33_000),
        *changed(until(reply(2, 33_000), TtsEnd), TtsEnd, failure=Failure("tts", "refused", "no")),
    )
    assert judgement(summarize(turns))[0] == "bad"


def test_a_waterfalls_rows_come_in_the_order_of_time_and_add_up():
    (record,) = records(*turn(1, decided_ms=910, vad=40, turn=2, playout=370))
    rows = waterfall(record)
    assert [row.stage for row in rows] == ["vad", "stt", "llm", "chunk", "tts", "turn", "playout"]
    assert sum(row.ms for row in rows) == record.answer_ms


@pytest.mark.parametrize(("pauses", "place"), [(29, -1), (30, 0)])
def test_a_shorter_wait_ranks_last_until_enough_pauses_were_seen_but_is_still_shown(pauses, place):
    setting = "turn.silence_ms=1500"
    turns = [turn(number, setting, pause_ms=100, turn=1150) for number in range(1, pauses + 1)]
    found = [one for one in advice(turns, setting) if one.saving_ms]
    assert (len(found) > 3, found[place].setting) == (True, "turn.silence_ms=750")
    timed = records(*(mark for marks in turns for mark in marks))
    shown = advice_section(timed, summarize(timed).model_copy(update={"advice": found}))
    assert any("Lower turn.silence_ms" in block.text for block in shown.blocks)
