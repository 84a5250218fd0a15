"""What is a reply in a recording, and what is not."""

import numpy as np
import pytest

from tests.support.callees import Transcript
from tests.support.marks import caller
from tests.support.recordings import (
    AGENT,
    ANSWERS,
    ASK,
    CALLER,
    HELLO,
    HUM,
    THANKS,
    Call,
    answers_ms,
    conversation,
    hiss,
    measured,
    music,
    tone,
    typing,
)
from turnscope.analyze.recorded_call import UNSURE_SIDES
from turnscope.core.audio_format import to_pcm
from turnscope.instrumentation.detection.caller_side import NOISY_END, UNSURE_WORD
from turnscope.instrumentation.detection.recording_marks import UNSURE_RESUME, UNSURE_SPLIT
from turnscope.instrumentation.detection.reply_detector import ReplyDetector
from turnscope.instrumentation.detection.reply_tracker import MISSED_REPLY
from turnscope.instrumentation.marks.kinds import CallEnd


def near(ms):
    return pytest.approx(ms, abs=70)


def heard_live(audio, record):
    call = Transcript()
    detector, turn = ReplyDetector(call.mark, 1200), caller(record.speech_start_ms, record.speech_end_ms)
    for at_ms in range(0, len(audio) // 320 * 20, 20):
        if at_ms <= turn.at_ms < at_ms + 20:
            detector.tracker.caller_spoke(turn)
            call.mark(turn)
        frame = to_pcm(audio[at_ms * 16 :][:320])
        detector.on_audio(frame[:, AGENT], caller=frame[:, CALLER])
    detector.finish()
    call.mark(CallEnd(at_ms=len(audio) / 16))
    return call.records


@pytest.mark.parametrize(
    ("sound", "then_ms", "fills"),
    [
        pytest.param(music(4000), 300, True, id="music"),
        pytest.param(music(2000), 60, True, id="music up to the word"),
        pytest.param(typing(2400), 300, True, id="typing"),
        pytest.param(tone(200, 1000), 800, False, id="beep"),
        pytest.param(tone(100, 1000), 150, False, id="short beep just before the word"),
        pytest.param(tone(120, 770, 1336), 100, False, id="key tone"),
        pytest.param(hiss(300, 0.02) * np.hanning(4800), 150, False, id="breath"),
        pytest.param(hiss(30, 0.2), 900, False, id="click"),
    ],
)
def test_the_answer_is_the_first_word_in_a_recording_and_live_alike(sound, then_ms, fills):
    audio = Call().add(CALLER, 1000, ASK).add(AGENT, 400, sound).add(AGENT, then_ms, ANSWERS[0]).audio
    (record,), warnings = measured(audio)
    answer_ms = 400 + len(sound) / 16 + then_ms
    assert (record.latency_ms, record.answer_ms) == near((400 if fills else answer_ms, answer_ms))
    assert (record.doubts, warnings) == ([], [])
    (live,) = heard_live(audio, record)
    assert (live.latency_ms, live.answer_ms) == (record.latency_ms, record.answer_ms)


def test_comfort_noise_that_comes_on_in_the_wait_is_no_reply():
    call = Call().add(CALLER, 1000, ASK).add(AGENT, 200, hiss(5000, 0.01)).add(AGENT, -3700, ANSWERS[0])
    (record,), _ = measured(call.audio)
    assert (record.latency_ms, record.answer_ms) == near((1500, 1500))


def test_words_that_give_way_to_music_end_where_it_begins():
    call = Call().add(CALLER, 1000, ASK).add(AGENT, 700, ANSWERS[0])
    end_ms, audio = call.now_ms, call.add(AGENT, 100, music(3000)).audio
    (record,), _ = measured(audio)
    assert record.last_audio_ms == pytest.approx(end_ms, abs=100)
    assert heard_live(audio, record)[0].last_audio_ms == record.last_audio_ms


@pytest.mark.parametrize(
    ("side", "db", "delay_ms"), [(CALLER, -30, 100), (CALLER, -8, 600), (AGENT, -22, 450), (AGENT, -6, 30)]
)
def test_echo_is_named_and_moves_nothing(side, db, delay_ms):
    audio = conversation(1200, 800, 1500).audio
    audio[delay_ms * 16 :, side] += audio[: -delay_ms * 16, 1 - side] * 10 ** (db / 20)
    records, (warning,) = measured(audio)
    assert answers_ms(records) == near([1200, 800, 1500])
    assert not any(record.overlaps or record.early_replies for record in records)
    assert f"on the {('caller', 'agent')[side]}'s side, {delay_ms} ms late" in warning


def test_line_noise_with_a_dropout_is_no_echo():
    audio = conversation(1000, 1000).audio
    audio[:, CALLER] += hiss(len(audio) / 16, 0.005)
    audio[16_000:24_000, CALLER] = 0
    records, warnings = measured(audio)
    assert (answers_ms(records), warnings) == (near([1000, 1000]), [])


def test_a_ring_is_no_greeting_and_a_cut_greeting_has_a_stop_time():
    call = Call().add(AGENT, 200, tone(2000, 440, 480)).add(AGENT, 1800, ANSWERS[0][:20_000])
    (record,), _ = measured(call.add(CALLER, -400, HELLO).add(AGENT, 900, ANSWERS[1]).audio)
    assert (record.greeting.start_ms, record.greeting.stop_ms, record.answer_ms) == near((4000, 400, 900))


def test_key_presses_are_a_turn():
    call = conversation(1000).add(CALLER, 700, tone(120, 697, 1209)).add(CALLER, 200, tone(120, 941, 1477))
    records, _ = measured(call.add(AGENT, 800, ANSWERS[2]).audio)
    assert ([record.keys for record in records], answers_ms(records)) == ([None, "1#"], near([1000, 800]))


def test_quick_short_answers_are_turns_and_not_backchannels():
    call = conversation(800)
    for answer in ANSWERS[2:4]:
        call.add(CALLER, 150, HUM).add(AGENT, 300, answer)
    records, _ = measured(call.audio)
    assert answers_ms(records) == near([800, 300, 300])
    assert not any(record.overlaps or record.doubts for record in records)


@pytest.mark.parametrize(("back_ms", "result", "doubted"), [(400, "resumed", False), (1300, "stopped", True)])
def test_a_reply_that_is_cut_and_comes_back(back_ms, result, doubted):
    call = Call().add(CALLER, 500, ASK).add(AGENT, 1000, ANSWERS[0][:24_000]).add(CALLER, -200, HUM)
    records, _ = measured(call.add(AGENT, back_ms, ANSWERS[1]).audio)
    assert [overlap.result for overlap in records[0].overlaps] == [result]
    assert (UNSURE_RESUME in records[-1].doubts) == doubted


def test_silence_inside_a_reply_is_dead_air_and_last_words_are_no_failure():
    records, _ = measured(conversation(700).add(AGENT, 8000, ANSWERS[2]).add(CALLER, 900, THANKS).audio)
    assert records[0].dead_air_ms == pytest.approx(8000, abs=100)
    assert [(record.closing, record.blame) for record in records] == [(False, None), (True, None)]


def test_a_caller_who_waits_long_before_hanging_up_was_left_unanswered():
    records, _ = measured(conversation(700).add(CALLER, 900, ASK).add(CALLER, 15_000, hiss(1, 0)).audio)
    assert (records[-1].closing, records[-1].blame) == (False, "agent")


def test_sides_that_may_be_swapped_put_every_turn_in_doubt():
    call = conversation(1000, 1100, 1200).add(AGENT, 400, ANSWERS[5]).audio
    assert measured(call)[1] == []
    records, warnings = measured(call[:, ::-1])
    assert "The sides may be swapped" in warnings[0]
    assert [UNSURE_SIDES in record.doubts for record in records] == [True] * 4


def test_a_last_word_that_is_lost_in_noise_is_doubted():
    call = Call().add(CALLER, 1000, ASK).add(CALLER, -100, hiss(900, ASK.std())).add(AGENT, 400, ANSWERS[0])
    assert NOISY_END in measured(call.audio)[0][0].doubts


def test_a_wait_with_music_and_no_words_is_doubted_and_music_after_words_is_not():
    call = conversation(800).add(AGENT, 500, music(2000)).add(CALLER, 900, ASK).add(AGENT, 400, music(3000))
    records, _ = measured(call.add(CALLER, 2000, HELLO).add(AGENT, 800, ANSWERS[3]).audio)
    assert [record.doubts for record in records] == [[], [MISSED_REPLY], []]


def test_the_burst_of_a_final_t_ends_the_turn_though_a_silence_comes_before_it():
    call = Call().add(CALLER, 1000, ASK).add(CALLER, 150, hiss(60, ASK.std() / 2)).add(AGENT, 900, ANSWERS[0])
    assert answers_ms(measured(call.audio)[0]) == [pytest.approx(900, abs=30)]


def test_a_noise_in_the_wait_as_long_and_loud_as_a_word_is_doubted():
    call = Call().add(CALLER, 1000, ASK).add(CALLER, 800, hiss(300, 2 * ASK.std()))
    (record,), _ = measured(call.add(AGENT, 900, ANSWERS[0]).audio)
    assert (record.answer_ms, record.doubts) == (near(2000), [UNSURE_WORD])


def test_a_short_reply_within_the_callers_pause_is_doubted():
    call = conversation(800).add(CALLER, 900, ASK).add(AGENT, 400, ANSWERS[2][:7000]).add(CALLER, 400, HELLO)
    records, _ = measured(call.add(AGENT, 800, ANSWERS[3]).audio)
    assert [record.doubts for record in records] == [[], [UNSURE_SPLIT]]
