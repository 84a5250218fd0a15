"""The end of the pipeline: frames become playout commands, and what sounded becomes marks."""

from collections.abc import Callable

from pipecat.frames import frames
from pipecat.frames.frames import Frame
from pipecat.processors.frame_processor import FrameDirection

from turnscope.instrumentation.marks.kinds import MarkSink, SoundEnd, TtsEnd, TtsStart
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.frames import (
    AnswerFollowsFrame,
    FallbackFrame,
    PauseFrame,
    PlaybackEndedFrame,
    PreparedFrame,
    ReplyCompleteFrame,
    ResumeFrame,
    tag_of,
)
from turnscope.pipeline.playout import Playout

_STATE_CHANGES: dict[type[Frame], dict[str, bool]] = {
    frames.UserStoppedSpeakingFrame: {"released": True},
    ReplyCompleteFrame: {"complete": True},
    PauseFrame: {"paused": True},
    ResumeFrame: {"paused": False},
    frames.InterruptionFrame: {"cancelled": True},
}


class OutputProcessor(DirectProcessor):
    """Drives the playout. Pipecat's own output transport drops tags, and can neither pause nor flush."""

    def __init__(self, playout: Playout, catch_up: Callable[[], None], sink: MarkSink) -> None:
        super().__init__()
        self._playout = playout
        self._catch_up = catch_up
        self._sink = sink

    async def handle(self, frame: Frame, direction: FrameDirection) -> None:
        # First, so that no command can change audio whose time has passed.
        self._catch_up()
        if isinstance(frame, frames.InputAudioRawFrame):
            await self._report_sound()
            return
        found = tag_of(frame)
        if isinstance(frame, frames.LLMFullResponseStartFrame) and found.attempt is not None:
            self._playout.open(found.attempt, found.request_id)
        elif isinstance(found.mark, TtsStart):
            self._playout.begin_piece(found.attempt, found.mark.text or "")
        elif isinstance(frame, frames.TTSAudioRawFrame):
            self._playout.add(found.attempt, frame.audio)
        elif isinstance(found.mark, TtsEnd) and found.mark.status == "ok":
            self._playout.end_piece(found.attempt)
        elif isinstance(frame, FallbackFrame) and frame.service == "tts":
            self._playout.restart_piece(found.attempt)
        elif isinstance(frame, AnswerFollowsFrame):
            self._playout.await_answer(found.attempt)
        elif isinstance(frame, PreparedFrame) and frame.filler:
            self._playout.fill(found.attempt, frame.text, frame.pcm)
        elif isinstance(frame, PreparedFrame) and found.attempt is not None:
            self._playout.open(found.attempt, found.request_id)
            self._playout.begin_piece(found.attempt, frame.text)
            self._playout.add(found.attempt, frame.pcm)
            self._playout.end_piece(found.attempt)
            self._playout.update(found.attempt, released=True, complete=True)
        elif change := _STATE_CHANGES.get(type(frame)):
            if isinstance(frame, frames.UserStoppedSpeakingFrame) and found.attempt is not None:
                self._playout.open(found.attempt, found.request_id)
            self._playout.update(found.attempt, **change)

    async def _report_sound(self) -> None:
        for mark in self._playout.take_marks():
            self._sink(mark)
            if isinstance(mark, SoundEnd):
                await self.push_frame(PlaybackEndedFrame(mark), FrameDirection.UPSTREAM)
