"""What a listener would hear of a probe's audio, on a player with no buffer of its own."""

from turnscope.core.audio_format import SAMPLES_PER_MS, WINDOW, Audio, audible_windows, to_audio, to_pcm
from turnscope.core.playback_queue import PlaybackQueue


class Player:
    def __init__(self) -> None:
        self.first_block_ms: float | None = None
        self.first_audible_ms: float | None = None
        self.audio_ms = 0.0
        self._queue = PlaybackQueue()
        self._gaps: list[int] = []

    def add(self, at_ms: float, audio: Audio) -> None:
        if self.first_block_ms is None:
            self.first_block_ms = at_ms
        gap = self._queue.add(round((at_ms - self.first_block_ms) * SAMPLES_PER_MS), to_pcm(audio))
        if gap and self.first_audible_ms is not None:
            self._gaps.append(gap)
        self.audio_ms += len(audio) / SAMPLES_PER_MS
        start, played = self._queue.position, self._queue.play(self._queue.queued // WINDOW * WINDOW)
        if self.first_audible_ms is None and len(audible := audible_windows(to_audio(played))):
            # A window can begin before the block that makes it audible has arrived.
            sounds_ms = self.first_block_ms + (start + int(audible[0]) * WINDOW) / SAMPLES_PER_MS
            self.first_audible_ms = round(max(sounds_ms, at_ms), 2)

    @property
    def figures(self) -> dict[str, float]:
        return {
            "audio_ms": round(self.audio_ms, 2),
            "underruns": len(self._gaps),
            "underrun_ms": round(sum(self._gaps) / SAMPLES_PER_MS, 2),
        }
