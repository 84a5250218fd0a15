"""A watched bot's frames, in the orders that a race gives only now and then."""

from pipecat.frames import frames
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams

from tests.support.vendor_sockets import tone
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.taps.pipecat_frames import FrameReader
from turnscope.watch.tracker import Tracker

CHUNK = tone(0.04, 16_000)


def track(*pushes):
    marks, service, transport = [], FrameProcessor(), BaseOutputTransport(TransportParams())
    tracker, reader = Tracker(marks.append, StereoRecorder(None), "Pipecat"), FrameReader()
    for at_ms, frame in pushes:
        played = type(frame) in (frames.BotStartedSpeakingFrame, frames.OutputAudioRawFrame)
        source = transport if played else service
        for event in reader.read(at_ms, source, frame):
            tracker.see(at_ms, event)
    tracker.advance(10_000, over=True)
    return marks


def written(at_ms, pcm=CHUNK):
    return at_ms, frames.OutputAudioRawFrame(pcm, 16_000, 1)


def synthesized(at_ms):
    return (at_ms - 100, frames.TTSStartedFrame()), (at_ms, frames.TTSAudioRawFrame(CHUNK * 9, 16_000, 1))


def test_a_vad_frame_that_is_sent_both_ways_counts_once():
    start, stop = frames.VADUserStartedSpeakingFrame, frames.VADUserStoppedSpeakingFrame
    marks = track(*enumerate(kind() for kind in (start, start, stop, stop) * 2))
    assert [mark.at_ms for mark in marks if mark.kind in ("speech", "silence")] == [0, 2, 4, 6]


def test_audio_that_was_written_but_then_cut_was_never_audible():
    late = written(1000, tone(0.02, 16_000, silence_s=0.02))
    marks = track((1000, frames.BotStartedSpeakingFrame()), late, (1015, frames.InterruptionFrame()))
    assert [mark.kind for mark in marks] == ["sound_start", "cancel", "sound_end", "done"]


def test_audio_that_slips_past_an_interruption_is_the_old_replys_and_does_not_hide_the_next():
    marks = track(
        *synthesized(1000),
        (1000, frames.BotStartedSpeakingFrame()),
        written(1020),
        (1030, frames.InterruptionFrame()),
        (1040, frames.BotStartedSpeakingFrame()),
        written(1060),
        *synthesized(3000),
        written(3020),
    )
    assert [(mark.attempt, mark.at_ms) for mark in marks if mark.kind == "audible"] == [(1, 1000), (2, 3000)]
    assert [mark.last_audible_ms for mark in marks if mark.kind == "sound_end"] == [1080, 3040]
