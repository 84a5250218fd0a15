"""Cutting a stream of audio into segments of speech. It counts audio, and never reads a clock."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from turnscope.core.audio_format import (
    WINDOW,
    WINDOW_MS,
    Audio,
    Pcm,
    is_audible,
    to_audio,
)
from turnscope.pipeline.processors.voice_gate import VoiceGate, Voicing
from turnscope.pipeline.turn_settings import VadSettings

# OpenAI's default. It is longer than the frameworks' own VADs wait, so a client that finalizes comes first.
DEFAULT_SILENCE_MS = 500
_LEAD_MS, _PARTIAL_MS, _MAX_SEGMENT_MS = 400, 1000, 120_000


class Heard(Enum):
    BEGAN = auto()
    # Another second of speech.
    MORE = auto()
    # Silence for `vad.stop_ms`, and speech after such a pause.
    PAUSED = auto()
    RESUMED = auto()
    ENDED = auto()


@dataclass(frozen=True)
class Segment:
    audio: Audio
    # Of the speech, in the stream. They are equal if there was none.
    start_s: float
    end_s: float

    @property
    def has_speech(self) -> bool:
        return self.end_s > self.start_s


class Endpointer:
    def __init__(self, vad: VadSettings, silence_ms: float | None) -> None:
        """`silence_ms` ends a segment, but never sooner than `vad.stop_ms`. With None, only `take` does."""
        self.silence_ms = silence_ms
        self._vad = vad
        self._gate = VoiceGate(vad.model_copy(update={"start_ms": 0, "stop_ms": 0}))
        self._rest = np.zeros(0, np.int16)
        self._windows: deque[Pcm] = deque()
        self._voiced = self._paused = False
        self._start_ms: int | None = None
        self._now_ms = self._voiced_ms = self._sounded_at_ms = self._told_at_ms = 0

    @property
    def heard_s(self) -> float:
        return self._now_ms / 1000

    def feed(self, pcm: Pcm) -> Iterator[Heard]:
        """After ENDED, `take` the segment before asking for the next event."""
        pcm = np.concatenate([self._rest, pcm])
        whole = len(pcm) // WINDOW * WINDOW
        self._rest = pcm[whole:]
        for window in pcm[:whole].reshape(-1, WINDOW):
            for change in self._gate.feed(window.tobytes()):
                self._voiced = change is Voicing.STARTED
            self._windows.append(window)
            self._now_ms += WINDOW_MS
            self._voiced_ms = self._voiced_ms + WINDOW_MS if self._voiced else 0
            # A VAD goes on hearing speech for a while after it, which would lengthen a known delay.
            if event := self._step(self._voiced and is_audible(window)):
                yield event

    def so_far(self) -> Segment:
        audio = to_audio(np.concatenate([np.zeros(0, np.int16), *self._windows]))
        if self._start_ms is None:
            return Segment(audio, self.heard_s, self.heard_s)
        return Segment(audio, self._start_ms / 1000, self._sounded_at_ms / 1000)

    def take(self) -> Segment:
        segment = self.so_far()
        self._windows.clear()
        self._start_ms, self._voiced_ms, self._paused = None, 0, False
        return segment

    def _step(self, sounds: bool) -> Heard | None:
        if self._start_ms is None:
            if sounds and self._voiced_ms >= self._vad.start_ms:
                self._start_ms = self._now_ms - self._voiced_ms
                self._sounded_at_ms = self._told_at_ms = self._now_ms
                return Heard.BEGAN
            if len(self._windows) * WINDOW_MS > _LEAD_MS + self._vad.start_ms:
                self._windows.popleft()
            return None
        if sounds:
            self._sounded_at_ms = self._now_ms
        quiet_ms = self._now_ms - self._sounded_at_ms
        paused = not sounds and quiet_ms >= self._vad.stop_ms
        is_over = paused and self.silence_ms is not None and quiet_ms >= self.silence_ms
        if is_over or self._now_ms - self._start_ms >= _MAX_SEGMENT_MS:
            return Heard.ENDED
        if paused != self._paused:
            self._paused = paused
            return Heard.PAUSED if paused else Heard.RESUMED
        if sounds and self._now_ms - self._told_at_ms >= _PARTIAL_MS:
            self._told_at_ms = self._now_ms
            return Heard.MORE
        return None
