"""The VAD processor: it turns the voice gate's events into frames."""

from collections.abc import Callable

from pipecat.frames.frames import (
    Frame,
    InputAudioRawFrame,
    VADUserStartedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.processors.frame_processor import FrameDirection

from turnscope.instrumentation.marks.kinds import SpeechStart
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.frames import UNTIMED, SilenceHintFrame, SpeechResumedFrame, tag
from turnscope.pipeline.processors.voice_gate import VoiceGate, Voicing
from turnscope.pipeline.turn_settings import VadSettings


class VadProcessor(DirectProcessor):
    def __init__(self, settings: VadSettings, hint_ms: float | None) -> None:
        super().__init__()
        self._gate = VoiceGate(settings, hint_ms)
        self._frames: dict[Voicing, Callable[[], Frame]] = {
            Voicing.STARTED: lambda: tag(
                VADUserStartedSpeakingFrame(start_secs=settings.start_ms / 1000),
                None,
                None,
                SpeechStart(at_ms=UNTIMED),
            ),
            Voicing.HINT: SilenceHintFrame,
            Voicing.RESUMED: SpeechResumedFrame,
            Voicing.STOPPED: lambda: VADUserStoppedSpeakingFrame(stop_secs=settings.stop_ms / 1000),
        }

    async def handle(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, InputAudioRawFrame):
            for event in self._gate.feed(frame.audio):
                await self.push_frame(self._frames[event]())
