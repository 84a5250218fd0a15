"""One call, with no clock, through all that `call`, `watch --call`, `watch` and `analyze` measure it with."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.callees import Transcript, hear
from tests.support.recordings import ANSWERS, CALLER, measured
from tests.support.running import GREETING, QUESTION
from turnscope.audio_fixtures.scenario import Entry
from turnscope.caller.connections.base import ReceivedAudio
from turnscope.core.audio_format import to_audio, to_pcm
from turnscope.instrumentation.detection.turn_detector import TurnDetector
from turnscope.instrumentation.marks.kinds import CallerSpeech, every
from turnscope.watch.joined_call import JoinedCall
from turnscope.watch.recorder import BotDescription
from turnscope.watch.taps import events
from turnscope.watch.timeline import Timeline

EPOCH_MS, PAUSE_MS = 10**9, 1400
PAUSING = np.concatenate([ANSWERS[1], np.zeros(PAUSE_MS * 16), ANSWERS[2]])
# When the bot starts to send each: its greeting, and then its replies.
SPEECHES = {500: ANSWERS[0], 9000: PAUSING, 21_500: ANSWERS[3]}


@cache
def called():
    timetable = [(at_ms, ReceivedAudio(to_pcm(audio))) for at_ms, audio in SPEECHES.items()]
    return hear([Entry(audio=one.audio) for one in (QUESTION, GREETING)], timetable)


def tap(sink, echo=0.0):
    """Gives `sink` what a tap in the bot would have seen of the call."""
    stereo, seen = np.concatenate(called().frames), []
    received = to_pcm(to_audio(stereo[:, CALLER]) + echo * np.roll(to_audio(stereo[:, 1]), 200 * 16))
    for at_ms in range(20, len(stereo) // 16, 20):
        seen.append(
            events.CallerAudio(EPOCH_MS + at_ms, received[(at_ms - 20) * 16 :][:320].tobytes(), 16_000, 1)
        )
    for turn in every(called().marks, CallerSpeech):
        start_ms, end_ms = EPOCH_MS + turn.onset_ms, EPOCH_MS + turn.end_ms
        seen += [
            events.VadStarted(start_ms + 100),
            events.VadStopped(end_ms + 200),
            events.TurnEnded(end_ms + 250),
        ]
    for at_ms, audio in SPEECHES.items():
        at_ms += EPOCH_MS
        seen += [
            events.WorkStarted(at_ms - 300, "llm"),
            events.WorkEnded(at_ms - 100, "llm"),
            events.PlaybackStarted(at_ms),
            events.AgentAudio(at_ms, to_pcm(audio).tobytes(), 16_000, 1),
            events.PlaybackStopped(at_ms + len(audio) / 16),
        ]
    timeline = Timeline("LiveKit", sink)
    for now_ms in range(EPOCH_MS, EPOCH_MS + len(stereo) // 16, 250):
        for event in (one for one in seen if now_ms <= one.at_ms < now_ms + 250):
            timeline.add(event)
        timeline.advance(now_ms + 250)
    timeline.finish()


def watched_and_called():
    joined = JoinedCall(call := Transcript(), BotDescription({}), lambda: None)
    joined.start(EPOCH_MS * 10**6)
    joined.audio(np.concatenate(called().frames))
    for mark in called().marks:
        joined.mark(mark)
    tap(joined.open_call(events.CallOpened(0, "LiveKit", "1", has_tracer=False)))
    joined.finish()
    assert all(record.stages["vad"] == 200 for record in call.records)
    return call.records


def watched(echo=0.0):
    detector = TurnDetector((call := Transcript()).mark)
    tap(SimpleNamespace(start=call.start, mark=detector.mark, audio=detector.audio), echo)
    return call.records


def analyzed():
    return measured(to_audio(np.concatenate(called().frames)))[0]


def test_the_caller_waits_out_a_pause_and_has_the_whole_reply():
    first, second = called().records
    assert (first.first_audio_ms, second.first_audio_ms) == pytest.approx((9000, 21_500), abs=30)
    assert first.last_audio_ms == pytest.approx(9000 + len(PAUSING) / 16, abs=50)
    assert (first.dead_air_ms, second.dead_air_ms) == (pytest.approx(PAUSE_MS, abs=50), 0)


@pytest.mark.parametrize(
    "command",
    [watched_and_called, watched, lambda: watched(echo=0.1), analyzed],
    ids=["watch --call", "watch", "watch, with echo", "analyze"],
)
def test_every_command_gives_the_turns_waits_and_dead_air_that_call_does(command):
    for own, theirs in zip(called().records, command(), strict=True):
        assert (theirs.outcome, theirs.overlaps, theirs.doubts) == ("answered", [], [])
        for figure in ("speech_start_ms", "speech_end_ms", "answer_ms", "last_audio_ms", "dead_air_ms"):
            assert getattr(theirs, figure) == pytest.approx(getattr(own, figure), abs=20), figure
