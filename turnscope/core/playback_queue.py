"""Where audio sounds at a far end that plays each piece on arrival, or after those before it."""

import numpy as np

from turnscope.core.audio_format import Pcm


class PlaybackQueue:
    """Audio that waits to be played. Times are positions in samples. It reads no clock."""

    def __init__(self, position: int = 0, grace: int = 0) -> None:
        """A piece that is late by no more than `grace` still follows the last one without a gap."""
        self.position = position
        self._grace = grace
        self._ahead = bytearray()

    @property
    def queued(self) -> int:
        return len(self._ahead) // 2

    @property
    def end(self) -> int:
        """Where the queued audio runs out."""
        return self.position + self.queued

    def add(self, now: int, pcm: Pcm) -> int:
        """Queues a piece that arrived at `now`, and gives the length of the underrun before it."""
        gap = now - self.end if now > self.end + self._grace else 0
        self._ahead += bytes(gap * 2) + pcm.tobytes()
        return gap

    def clear(self, now: int) -> bool:
        """Drops what has not sounded by `now`, and says whether there was any sound in it."""
        kept = max(now - self.position, 0) * 2
        dropped = any(self._ahead[kept:])
        del self._ahead[kept:]
        return dropped

    def play(self, count: int) -> Pcm:
        """The next `count` samples, with silence where nothing is queued."""
        pcm = np.frombuffer(bytes(self._ahead[: count * 2]).ljust(count * 2, b"\0"), np.int16)
        del self._ahead[: count * 2]
        self.position += count
        return pcm
