"""Where one side of a call stands over the line's noise."""

from collections import deque
from collections.abc import Sequence

from turnscope.core.audio_format import WINDOW_MS, Audio, window_dbfs
from turnscope.instrumentation.detection.frame_features import FrameFeatures

SILENT_DBFS = -100.0
OVER_FLOOR_DB = 6
_HELD_WINDOWS = 30 // WINDOW_MS
_KEPT_MS = 2400
# Anything steady that is louder than this is a voice or a test tone, and not the line.
_MAX_FLOOR_DBFS = -28
# Noise is even if so many frames stay within so many dB.
_FLAT_FRAMES, _FLAT_DB = 15, 5
# A stream can start a moment after the call, so until then its first noise is taken for the line's at once.
_FIRST_NOISE_MS = 1000


class Loudness:
    def __init__(self, audible_dbfs: float) -> None:
        self.now_ms = 0.0
        self.floor_dbfs = SILENT_DBFS
        self.audible_dbfs = audible_dbfs
        self.levels: deque[float] = deque(maxlen=_KEPT_MS // WINDOW_MS)
        # The start and end of the latest stretches that stayed over the threshold.
        self.stretches: deque[list[float]] = deque(maxlen=64)
        self._loud_windows = 0

    @property
    def threshold(self) -> float:
        return max(self.audible_dbfs, self.floor_dbfs + OVER_FLOOR_DB)

    def hear(self, audio: Audio) -> None:
        threshold = self.threshold
        for level in window_dbfs(audio).tolist():
            self.levels.append(level)
            self.now_ms += WINDOW_MS
            self._loud_windows = self._loud_windows + 1 if level > threshold else 0
            if self._loud_windows == _HELD_WINDOWS:
                self.stretches.append([self.now_ms - _HELD_WINDOWS * WINDOW_MS, self.now_ms])
            elif self._loud_windows > _HELD_WINDOWS:
                self.stretches[-1][1] = self.now_ms

    def within(self, start_ms: float, end_ms: float) -> tuple[float, float] | None:
        """The first and last loud moments between these times."""
        found = None
        for first, last in reversed(self.stretches):
            if last <= start_ms:
                break
            if first < end_ms:
                found = (max(first, start_ms), found[1] if found else min(last, end_ms))
        return found

    def follow_floor(
        self,
        step: Sequence[FrameFeatures],
        history: deque[FrameFeatures],
        speaking: bool,
    ) -> float | None:
        """The floor falls at once. It rises to even noise in half a second, and to anything else in five.

        If what was taken for a sound was the line's noise coming on, it gives the time of that.
        """
        self.floor_dbfs = min(self.floor_dbfs, max(frame.dbfs for frame in step))
        recent = step if self.now_ms <= _FIRST_NOISE_MS else list(history)[-_FLAT_FRAMES:]
        levels = sorted(frame.dbfs for frame in recent)
        pitched = sum(frame.voiced or frame.steady for frame in recent) > len(recent) / 2
        if levels[-1] - levels[0] < _FLAT_DB and not pitched and not speaking:
            floor = levels[len(levels) // 2]
            if floor < _MAX_FLOOR_DBFS + 8:
                came_on, self.floor_dbfs = floor > self.threshold - OVER_FLOOR_DB / 2, floor
                return self._forget_since(recent[0].start_ms) if came_on else None
        elif len(history) == history.maxlen:
            lowest = min(frame.dbfs for frame in history)
            self.floor_dbfs = max(self.floor_dbfs, min(lowest, _MAX_FLOOR_DBFS))
        return None

    def _forget_since(self, since_ms: float) -> float:
        while self.stretches and self.stretches[-1][1] > since_ms:
            self.stretches.pop()
        self._loud_windows = 0
        return since_ms
