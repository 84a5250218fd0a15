"""Finding an agent's replies in its audio alone, as the call goes. No clock and no I/O."""

import itertools
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from turnscope.core.audio_format import AUDIBLE_DBFS, WINDOW_MS, Pcm, to_audio, window_dbfs
from turnscope.instrumentation.detection import recording_marks
from turnscope.instrumentation.marks.kinds import CallerSpeech, MarkSink
from turnscope.instrumentation.marks.recorder import AttemptRecorder

_FLOOR_FRAMES = 500
# An agent's stream can start a moment after the call, so silence before this says nothing of its noise.
_STARTING_MS = 1000
# Anything steady that is louder than this is a voice or a test tone, and not the line.
_MAX_FLOOR_DBFS = -30
_SILENT_DBFS = -100


@dataclass
class _OpenReply:
    recorder: AttemptRecorder
    start_ms: float
    last_ms: float
    # When the agent said to drop its queued audio, and whether there was any.
    cleared: list[tuple[float, bool]] = field(default_factory=list)


class ReplyDetector:
    def __init__(self, sink: MarkSink, reply_end_ms: float) -> None:
        self._sink = sink
        self._reply_end_ms = reply_end_ms
        self.numbers = itertools.count(1)
        self._now_ms = 0.0
        self._quiet: deque[float] = deque(maxlen=_FLOOR_FRAMES)
        self._threshold = AUDIBLE_DBFS
        self._loud = 0
        self._reply: _OpenReply | None = None
        self._sounds: deque[CallerSpeech] = deque(maxlen=8)

    @property
    def talking_ms(self) -> float:
        return self._now_ms - self._reply.start_ms if self._reply else 0.0

    def caller_spoke(self, sound: CallerSpeech) -> None:
        self._sounds.append(sound)

    def cleared(self, at_ms: float, dropped_audio: bool) -> None:
        if self._reply:
            self._reply.cleared.append((at_ms, dropped_audio))

    def on_audio(self, pcm: Pcm, lost: bool = False, caller: Pcm | None = None) -> None:
        """Takes the agent's next frame, and what the caller said during it."""
        levels = window_dbfs(to_audio(pcm)).tolist()
        if not lost:
            self._follow_floor(sorted(levels)[len(levels) // 2])
        for level in levels:
            self._now_ms += WINDOW_MS
            self._loud = self._loud + 1 if level > self._threshold else 0
            if self._loud == recording_marks.HELD_WINDOWS:
                self._on_sound(self._now_ms - self._loud * WINDOW_MS)
            if self._reply and self._loud >= recording_marks.HELD_WINDOWS:
                self._reply.last_ms = self._now_ms
        if self._reply and not self._loud and self._now_ms - self._reply.last_ms >= self._reply_end_ms:
            self.finish()

    def finish(self) -> None:
        reply, self._reply = self._reply, None
        if reply is None:
            return
        stopped = any(self._stopped_by(reply, sound) for sound in self._sounds)
        cancel_ms = max(reply.last_ms, *(ms for ms, _ in reply.cleared[:1]), 0)
        reply.recorder.fell_silent(reply.last_ms, cancel_ms if stopped else None)

    def _follow_floor(self, level: float) -> None:
        starting = self._now_ms < _STARTING_MS
        if (starting and level > _SILENT_DBFS) or (not starting and (self._reply is None or not self._quiet)):
            self._quiet.append(level)
            if starting or self._now_ms % 500 == 0:
                floor = float(np.percentile(self._quiet, 20))
                floor = floor if floor < _MAX_FLOOR_DBFS else _SILENT_DBFS
                self._threshold = max(AUDIBLE_DBFS, floor + recording_marks.OVER_FLOOR_DB)

    def _on_sound(self, start_ms: float) -> None:
        if (reply := self._reply) and start_ms - reply.last_ms >= recording_marks.PHRASE_GAP_MS:
            # The caller's sounds that the agent was silent at the end of.
            waited_for = [
                sound
                for sound in self._sounds
                if reply.last_ms - recording_marks.STOP_AFTER_SOUND_MS <= sound.end_ms <= start_ms
                and sound.end_ms > reply.start_ms
            ]
            if reply.cleared or any(not sound.backchannel for sound in waited_for):
                self.finish()
            elif any(sound.onset_ms < reply.last_ms for sound in waited_for):
                reply.recorder.paused(reply.last_ms, start_ms)
        if self._reply is None:
            self._reply = _OpenReply(AttemptRecorder(self._sink, next(self.numbers)), start_ms, start_ms)
            self._reply.recorder.sounded(start_ms)

    def _stopped_by(self, reply: _OpenReply, sound: CallerSpeech) -> bool:
        """Whether `sound` stopped the reply. One that ends by itself just then looks the same."""
        onset_ms, end_ms = sound.onset_ms, sound.end_ms
        if end_ms <= reply.start_ms:
            return False
        if any(dropped and at_ms >= sound.at_ms for at_ms, dropped in reply.cleared):
            return True
        latest_ms = min(
            max(onset_ms, reply.start_ms) + recording_marks.MAX_STOP_MS,
            end_ms + recording_marks.STOP_AFTER_SOUND_MS,
        )
        return bool(onset_ms < reply.last_ms <= latest_ms)
