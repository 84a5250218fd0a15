"""Keeping the agent's own voice out of the microphone, ahead of the VAD and STT."""

from collections import deque

import numpy as np

from turnscope.core.audio_format import AUDIBLE_DBFS, FRAME, FRAME_MS, RATE, Audio, window_dbfs

# How long a room and its devices can go on returning a sound.
_TAIL_FRAMES = 400 // FRAME_MS
_EVIDENCE_FRAMES = 1000 // FRAME_MS
_FLOOR_FRAMES = 5000 // FRAME_MS


def _level(frame: Audio) -> float:
    return float(window_dbfs(frame, FRAME)[0])


class PassThrough:
    # How many samples later a sound comes out than it went in.
    delay = 0

    def clean(self, heard: Audio, played: Audio) -> Audio:
        return heard


class HalfDuplex(PassThrough):
    """Deaf while the agent sounds, so there is no barge-in."""

    def __init__(self) -> None:
        self._deaf_for = 0

    def clean(self, heard: Audio, played: Audio) -> Audio:
        self._deaf_for = _TAIL_FRAMES if _level(played) > AUDIBLE_DBFS - 15 else max(self._deaf_for - 1, 0)
        return np.zeros_like(heard) if self._deaf_for else heard


class Canceller(PassThrough):
    """WebRTC's AEC3. It muffles a caller who talks over the agent, so with no echo it is bypassed."""

    # Measured on pywebrtc-audio 0.2.
    delay = 126

    def __init__(self) -> None:
        from pywebrtc_audio import EchoCanceller

        self._canceller = EchoCanceller(RATE)
        self._delayed = np.zeros(self.delay, np.float32)
        self._levels: deque[float] = deque(maxlen=_FLOOR_FRAMES)
        # For recent frames in which the agent was loud: did the microphone stir?
        self._stirred: deque[bool] = deque(maxlen=_EVIDENCE_FRAMES)

    def clean(self, heard: Audio, played: Audio) -> Audio:
        cancelled: Audio = self._canceller.process(heard, played)
        raw, self._delayed = np.concatenate([self._delayed, heard[: -self.delay]]), heard[-self.delay :]
        self._levels.append(_level(heard))
        if _level(played) > AUDIBLE_DBFS + 10:
            self._stirred.append(self._levels[-1] > max(min(self._levels) + 8, -70))
        no_echo = len(self._stirred) >= _TAIL_FRAMES and np.mean(self._stirred) < 0.3
        return raw if no_echo and self._quiet_lately() else cancelled

    def _quiet_lately(self) -> bool:
        """Whether there is enough evidence of no echo.

        A little evidence must be unanimous, since a slow device's echo is only just arriving.
        """
        return len(self._stirred) == _EVIDENCE_FRAMES or not any(list(self._stirred)[:_TAIL_FRAMES])


GUARDS: dict[str, type[PassThrough]] = {"cancel": Canceller, "half_duplex": HalfDuplex, "off": PassThrough}
