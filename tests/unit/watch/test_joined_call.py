"""A call's two ends, joined, on marks with known times."""

from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from tests.support.marks import DELAYS, caller, reply
from tests.support.running import QUESTION
from turnscope.instrumentation.marks.kinds import Audible, CallEnd, Done, Doubt, SoundEnd, SoundStart
from turnscope.instrumentation.records.ledger import rebuild
from turnscope.watch import heard_replies
from turnscope.watch.joined_call import JoinedCall
from turnscope.watch.recorder import BotDescription
from turnscope.watch.taps.events import CallOpened

EPOCH_NS, BOT_STARTS_MS, WAIT_MS = 10**18, 300, sum(DELAYS.values())
SPEECH = soundfile.read(QUESTION.audio, dtype="int16")[0]


def heard(number, start_ms, length_ms=1000):
    end_ms = start_ms + length_ms
    return [
        SoundStart(at_ms=start_ms, attempt=number),
        Audible(at_ms=start_ms, attempt=number),
        SoundEnd(at_ms=end_ms, attempt=number, status="ok", last_audible_ms=end_ms),
        Done(at_ms=end_ms, attempt=number, status="played"),
    ]


def said(end_ms):
    return caller(end_ms - 1000, end_ms, recorded=True)


def sent(number, speech_end_ms, **options):
    """The bot's marks count from its own first audio."""
    return reply(number, speech_end_ms - BOT_STARTS_MS, **options)


def join(outside, inside, uplink_ms=0, length_ms=20_000):
    """The records, and how many marks had been given out before the call ended."""
    marks = []
    sink = SimpleNamespace(start=lambda _: None, mark=marks.append, audio=lambda _: None)
    joined = JoinedCall(sink, BotDescription({}), lambda: None)
    joined.start(EPOCH_NS)
    voice = np.zeros((length_ms * 16, 2), np.int16)
    voice[16_000 : 16_000 + len(SPEECH), 0] = SPEECH
    joined.audio(voice)
    for mark in outside:
        joined.mark(mark)
    if inside is not None:
        bot = joined.open_call(CallOpened(0, "Pipecat", "1", has_tracer=False))
        bot.start(EPOCH_NS + BOT_STARTS_MS * 10**6)
        for mark in inside:
            bot.mark(mark)
        for piece in np.split(np.roll(voice, (uplink_ms - BOT_STARTS_MS) * 16, axis=0), length_ms // 100):
            bot.audio(piece)
    early = len(marks)
    joined.mark(CallEnd(at_ms=length_ms))
    joined.finish()
    return rebuild(marks), early


@pytest.mark.parametrize(("uplink_ms", "downlink_ms"), [(0, 0), (110, 45), (600, 900)])
def test_the_total_is_the_callers_the_stages_are_the_bots_and_the_rest_is_playout(uplink_ms, downlink_ms):
    ends, line_ms = (2500, 8000, 14_000), uplink_ms + downlink_ms
    outside = [mark for end in ends for mark in (said(end), *heard(end, end + WAIT_MS + line_ms))]
    inside = [mark for end in ends for mark in sent(end, end + uplink_ms)]
    (first, *others), early = join(outside, inside, uplink_ms)
    assert first.stages == DELAYS | {"playout": DELAYS["playout"] + line_ms, "other": 0}
    assert [record.latency_ms for record in (first, *others)] == [WAIT_MS + line_ms] * 3
    assert (first.transcript, first.doubts, early > len(inside) / 2) == ("hello", [], True)


def test_a_reply_with_a_long_pause_in_it_stays_one_reply():
    outside = [said(2500), *heard(1, 3300), *heard(2, 6300)]
    (record,), _ = join(outside, sent(1, 2500, sounds_for_ms=4000))
    assert (record.first_audio_ms, record.last_audio_ms, record.doubts) == (3300, 7300, [])


def test_two_replies_that_were_heard_as_one_keep_the_silence_between_them():
    sound = [
        one.replace(silences=[(4300, 6340)]) if isinstance(one, SoundEnd) else one
        for one in heard(1, 3300, 4040)
    ]
    inside = [*sent(1, 3300 - WAIT_MS, sounds_for_ms=1000), *sent(2, 6300 - WAIT_MS, sounds_for_ms=1000)]
    inside = [one.replace(silences=[]) if isinstance(one, SoundEnd) else one for one in inside]
    (record,), _ = join([said(2500), *sound], inside)
    assert (record.first_audio_ms, record.dead_air_ms, record.doubts) == (3300, 2040, [])


def test_a_reply_that_the_caller_never_heard_gets_no_figure():
    (record,), _ = join([said(2500)], sent(1, 2500))
    assert (record.outcome, record.latency_ms, record.error) == ("failed", None, heard_replies.UNHEARD)


def test_a_sound_from_outside_the_pipeline_is_timed_with_a_doubt():
    (record,), _ = join([said(2500), *heard(1, 2800, 2000)], sent(1, 2500))
    assert (record.latency_ms, record.stages["other"]) == (300, 300)
    assert record.doubts == [heard_replies.FOREIGN, heard_replies.RAN_ON]


def test_with_no_tap_the_callers_figures_stand():
    (record,), _ = join([said(2500), *heard(1, 3300)], None)
    assert (record.latency_ms, record.stages, record.doubts) == (800, {"other": 800}, [])


def test_a_reply_that_the_bot_made_to_the_turn_is_no_slow_greeting():
    doubt = Doubt(at_ms=1500, until_ms=2500, reason="It may be a greeting.", maybe_greeting=True)
    outside = [said(2500), *heard(1, 3300), doubt]
    assert [len(join(outside, inside)[0][0].doubts) for inside in (sent(1, 2500), None)] == [0, 1]
