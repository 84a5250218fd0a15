"""How long the caller's sound took to reach the bot, from the loudness of the two recordings."""

from array import array

import numpy as np

from turnscope.core.audio_format import SAMPLES_PER_MS, Pcm

MAX_UPLINK_MS = 1500
# The end of a turn is what a bot waits for, so that part is compared.
_COMPARED_MS = 2000
_SMOOTHING = np.hanning(9)
# Under this the bot heard something else, as behind a strong filter.
_MIN_CORRELATION = 0.6


class Loudness:
    """The mean level of each millisecond of a call."""

    def __init__(self) -> None:
        self._levels = array("f")

    def add(self, at_ms: int, pcm: Pcm) -> int:
        """Takes audio that starts at `at_ms`, and gives the time of its end."""
        whole = pcm[: len(pcm) // SAMPLES_PER_MS * SAMPLES_PER_MS].astype(np.float32)
        levels = np.abs(whole).reshape(-1, SAMPLES_PER_MS).mean(axis=1)
        self._levels.extend([0.0] * (at_ms - len(self._levels)))
        self._levels.extend(levels[len(self._levels) - at_ms :].tolist())
        return at_ms + len(levels)

    def between(self, start_ms: int, end_ms: int) -> np.ndarray:
        known = np.array(self._levels[start_ms:end_ms])
        return np.convolve(np.pad(known, (0, end_ms - start_ms - len(known))), _SMOOTHING, "same")


def uplink_ms(said: Loudness, received: Loudness, onset_ms: float, end_ms: float) -> float | None:
    """The delay at which the two agree best, or None if they never do."""
    start, end = max(round(max(onset_ms, end_ms - _COMPARED_MS)) - 100, 0), round(end_ms) + 100
    sent = said.between(start, end)
    sent -= sent.mean()
    arrived = received.between(start, end + MAX_UPLINK_MS)
    box = np.ones(len(sent))
    spread = np.correlate(arrived**2, box) - np.correlate(arrived, box) ** 2 / len(sent)
    scores = np.correlate(arrived, sent) / (np.sqrt(np.maximum(spread, 1)) * max(np.linalg.norm(sent), 1))
    return float(scores.argmax()) if scores.max() >= _MIN_CORRELATION else None
