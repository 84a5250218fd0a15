"""Finding a caller's turns as the call goes, beside an agent that is known by its marks."""

import gc
import tracemalloc

import numpy as np
import pytest

from tests.support.recordings import AGENT, ANSWERS, ASK, CALLER, HELLO, HUM, Call, hiss, measured, tone
from turnscope.core.audio_format import to_pcm
from turnscope.instrumentation.detection.caller_side import NOISY_END, UNSURE_WORD
from turnscope.instrumentation.detection.turn_detector import TurnDetector
from turnscope.instrumentation.marks.kinds import Audible, CallEnd, Done, Pause, Resume, SoundEnd
from turnscope.instrumentation.records.ledger import Ledger


def answer(call, after_ms, *parts):
    """Adds a reply and gives its marks."""
    start_ms = call.now_ms + after_ms
    attempt, end_ms = round(start_ms), call.add(AGENT, after_ms, np.concatenate(parts)).now_ms
    return [
        Audible(at_ms=start_ms, attempt=attempt),
        SoundEnd(at_ms=end_ms, attempt=attempt, status="ok", last_audible_ms=end_ms),
        Done(at_ms=end_ms, attempt=attempt, status="played"),
    ]


def follow(call, marks):
    """Each record, by the time at which it was ready."""
    ledger, ready, pcm, now_ms = Ledger(), [], to_pcm(call.audio), 0
    detector = TurnDetector(lambda mark: ready.extend((now_ms, record) for record in ledger.add(mark)))
    for now_ms in range(0, len(pcm) // 16, 20):
        for mark in (mark for mark in marks if now_ms <= mark.at_ms < now_ms + 20):
            detector.mark(mark)
        detector.audio(pcm[now_ms * 16 :][:320])
    detector.mark(CallEnd(at_ms=len(pcm) / 16))
    return ready


def test_each_turn_is_ready_within_a_second_or_so_of_its_reply():
    call = Call().add(CALLER, 1000, ASK)
    marks = answer(call, 700, ANSWERS[0]) + answer(call.add(CALLER, 3000, HELLO), 1100, ANSWERS[1])
    ready = follow(call.add(CALLER, 5000, hiss(1, 0)), marks)
    assert [record.answer_ms for _, record in ready] == pytest.approx([700, 1100], abs=50)
    assert all(0 < at_ms - record.last_audio_ms < 1200 for at_ms, record in ready)


@pytest.mark.parametrize(
    ("after_ms", "sound", "doubts", "keys"),
    [
        (800, hiss(300, 2 * ASK.std()), [UNSURE_WORD], None),
        (-100, hiss(900, ASK.std()), [NOISY_END], None),
        (700, tone(120, 697, 1209), [], "1"),
    ],
    ids=["a noise in the wait", "a last word in noise", "a key press"],
)
def test_it_has_the_doubts_and_keys_that_a_recording_has(after_ms, sound, doubts, keys):
    call = Call().add(CALLER, 4000, ASK).add(CALLER, after_ms, sound)
    marks = answer(call, 900, ANSWERS[0])
    ((_, record),), ((recorded,), _) = follow(call, marks), measured(call.audio)
    assert (record.doubts, record.keys) == (recorded.doubts, recorded.keys) == (doubts, keys)
    assert record.speech_end_ms == pytest.approx(recorded.speech_end_ms, abs=20)


def test_a_sound_that_the_reply_paused_for_is_no_turn_however_late_it_went_on():
    call = Call().add(CALLER, 1000, ASK)
    audible, *ending = answer(call, 700, ANSWERS[0], np.zeros(4000 * 16), ANSWERS[1])
    paused_ms, end_ms = audible.at_ms + len(ANSWERS[0]) / 16, call.now_ms
    call.add(CALLER, paused_ms - 200 - end_ms, HUM).now_ms = end_ms
    pause = [
        Pause(at_ms=paused_ms, attempt=audible.attempt),
        Resume(at_ms=paused_ms + 4000, attempt=audible.attempt),
    ]
    ((_, record),) = follow(call, [audible, *pause, *ending])
    assert [overlap.result for overlap in record.overlaps] == ["resumed"]


def test_its_memory_does_not_grow_with_the_call():
    detector, call = TurnDetector(lambda _: None, 2000), Call().add(CALLER, 500, ASK)
    marks, pcm, held = answer(call, 700, ANSWERS[0]), to_pcm(call.audio), []
    tracemalloc.start()
    for turn in range(24):
        for mark in marks:
            ended = (
                {"last_audible_ms": mark.at_ms + turn * len(pcm) / 16} if isinstance(mark, SoundEnd) else {}
            )
            detector.mark(mark.replace(at_ms=mark.at_ms + turn * len(pcm) / 16, attempt=turn, **ended))
        detector.audio(pcm)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # What the detectors make of one such turn takes about 12 kB.
    assert min(held[-4:]) - min(held[4:8]) < 16 * 4000
