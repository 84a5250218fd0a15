"""A player with no buffer of its own: it starts on the first block, and waits whenever it runs out."""

import numpy as np

from turnscope.core.audio_format import SAMPLES_PER_MS, WINDOW, Audio, audible_windows


class Player:
    def __init__(self) -> None:
        self.first_block_ms: float | None = None
        self.first_audible_ms: float | None = None
        self.audio_ms = self._end_ms = 0.0
        self._gaps: list[float] = []
        self._unjudged = np.zeros(0, np.float32)

    def add(self, at_ms: float, audio: Audio) -> None:
        if self.first_block_ms is None:
            self.first_block_ms = self._end_ms = at_ms
        if self.first_audible_ms is not None and at_ms > self._end_ms:
            self._gaps.append(at_ms - self._end_ms)
        start_ms = max(at_ms, self._end_ms)
        if self.first_audible_ms is None:
            joined = np.concatenate([self._unjudged, audio])
            if len(audible := audible_windows(joined)):
                offset = max(int(audible[0]) * WINDOW - len(self._unjudged), 0)
                self.first_audible_ms = round(start_ms + offset / SAMPLES_PER_MS, 2)
            self._unjudged = joined[len(joined) // WINDOW * WINDOW :]
        self.audio_ms += len(audio) / SAMPLES_PER_MS
        self._end_ms = start_ms + len(audio) / SAMPLES_PER_MS

    @property
    def figures(self) -> dict[str, float]:
        return {
            "audio_ms": round(self.audio_ms, 2),
            "underruns": len(self._gaps),
            "underrun_ms": round(sum(self._gaps), 2),
        }
