"""The Pipecat observer: it watches frames go by and turns them into marks."""

import time
from dataclasses import dataclass
from typing import Any

from pipecat.clocks.base_clock import BaseClock
from pipecat.frames import frames
from pipecat.frames.frames import Frame
from pipecat.observers.base_observer import BaseObserver, FramePushed

from turnscope.core.clock import CallClock
from turnscope.instrumentation.marks.kinds import Kind, Mark, MarkSink
from turnscope.pipeline.frames import tag_of

# Pipecat's own frames that mean a mark without saying so.
_KINDS: dict[type[Frame], Kind] = {
    frames.VADUserStartedSpeakingFrame: Kind.SPEECH,
    frames.InterimTranscriptionFrame: Kind.PARTIAL,
    frames.TranscriptionFrame: Kind.STT_END,
    frames.UserStoppedSpeakingFrame: Kind.RELEASE,
    frames.LLMFullResponseStartFrame: Kind.LLM_START,
    frames.LLMFullResponseEndFrame: Kind.LLM_END,
    frames.TTSStartedFrame: Kind.TTS_START,
    frames.TTSStoppedFrame: Kind.TTS_END,
}


class PushClock(BaseClock):
    """Makes Pipecat stamp each push with the clock that CallClock reads."""

    def get_time(self) -> int:
        return time.perf_counter_ns()

    def start(self) -> None:
        pass


@dataclass
class _Progress:
    text: str = ""
    chunks: int = 0
    last_token_ms: float | None = None
    speakable: bool = False


class MarkObserver(BaseObserver):
    """Callbacks run late, from a queue, so every time comes from the push and none from the clock."""

    def __init__(self, clock: CallClock, sink: MarkSink) -> None:
        super().__init__(observe_every_push=False)
        self._clock = clock
        self._sink = sink
        self._streams: dict[int | None, _Progress] = {}
        self._last_audio: tuple[int | None, int] | None = None

    async def on_push_frame(self, data: FramePushed) -> None:
        frame = data.frame
        if isinstance(frame, frames.InputAudioRawFrame):
            return
        found, at_ms = tag_of(frame), self._clock.ms_at(data.timestamp)

        def mark(kind: Kind, **more: Any) -> None:
            self._sink(Mark(at_ms, kind, found.attempt, found.request_id, {**found.data, **more}))

        kind = found.kind or _KINDS.get(type(frame))
        # A transcript can be held back to see whether more follows. That wait is not the service's.
        at_ms -= found.data.get("held_ms", 0)
        if kind is Kind.FALLBACK:
            if found.data["service"] == "llm":
                self._streams.pop(found.attempt, None)
            elif found.data["service"] == "tts":
                self._last_audio = None
            mark(kind)
        elif isinstance(frame, frames.LLMTextFrame | frames.LLMThoughtTextFrame):
            stream = self._streams.setdefault(found.attempt, _Progress())
            stream.chunks += 1
            stream.last_token_ms = round(at_ms, 2)
            if stream.chunks == 1:
                mark(Kind.LLM_TOKEN)
            if isinstance(frame, frames.LLMTextFrame):
                stream.text += frame.text
                if not stream.speakable and any(map(str.isalnum, frame.text)):
                    stream.speakable = True
                    mark(Kind.LLM_TEXT)
        elif isinstance(frame, frames.TTSAudioRawFrame):
            if self._last_audio != (found.attempt, found.data["chunk"]):
                self._last_audio = (found.attempt, found.data["chunk"])
                mark(Kind.TTS_AUDIO)
        elif kind is Kind.LLM_END:
            stream = self._streams.pop(found.attempt, _Progress())
            mark(kind, text=stream.text.strip(), chunks=stream.chunks, last_token_ms=stream.last_token_ms)
        elif kind and isinstance(frame, frames.TextFrame):
            mark(kind, text=frame.text)
        elif kind:
            mark(kind)
