"""Keeping the agent's own voice out of the microphone, ahead of the VAD and STT."""

from collections import deque

import numpy as np

from turnscope.core.audio_format import AUDIBLE_DBFS, FRAME, FRAME_MS, RATE, Audio, window_dbfs

# How long a room and its devices can go on returning a sound.
_TAIL_FRAMES = 400 // FRAME_MS
# The last second of both sides is compared every 40 ms, in the band that any loudspeaker plays.
_COMPARED, _FRAMES_A_CHECK, _BAND_HZ = 2**14, 2, (200, 4000)
_TAPER = np.minimum(np.minimum(np.arange(_COMPARED), np.arange(_COMPARED)[::-1]) / 80, 1).astype(np.float32)
_NEARBY = 400
# Unrelated speech seldom reaches the first likeness, and never the second.
_LIKELY_ECHO, _CERTAIN_ECHO = 7.5, 9.5
# An echo this loud and long would have been recognized, so such a sound is the caller.
_LOUD_DBFS, _LOUD_FRAMES = -35, 300 // FRAME_MS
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
    """WebRTC's AEC3. It muffles a caller who talks over the agent, so with no echo it is bypassed.

    A microphone that stirs may be hearing either. So once an echo is ruled out, only the agent's own
    waveform brings the canceller back.
    """

    # Measured on pywebrtc-audio 0.2.
    delay = 126

    def __init__(self) -> None:
        from pywebrtc_audio import EchoCanceller

        self._canceller = EchoCanceller(RATE)
        self._heard, self._played = np.zeros(_COMPARED, np.float32), np.zeros(_COMPARED, np.float32)
        self._levels: deque[float] = deque(maxlen=_FLOOR_FRAMES)
        # None until it is known. An echo is assumed meanwhile, since a slow device's is still on its way.
        self._echo: bool | None = None
        self._since_sound = _TAIL_FRAMES
        # Of the frames that could hold an echo: all, the loud ones, and the latest run of still ones.
        self._exposed = self._loud = self._still = 0

    def clean(self, heard: Audio, played: Audio) -> Audio:
        cancelled: Audio = self._canceller.process(heard, played)
        self._heard = np.concatenate([self._heard[len(heard) :], heard])
        self._played = np.concatenate([self._played[len(played) :], played])
        self._levels.append(_level(heard))
        self._since_sound = 0 if _level(played) > AUDIBLE_DBFS + 10 else self._since_sound + 1
        if self._since_sound < _TAIL_FRAMES:
            self._look_for_echo()
        return self._heard[-len(heard) - self.delay : -self.delay] if self._echo is False else cancelled

    def _look_for_echo(self) -> None:
        self._exposed += 1
        if self._levels[-1] <= max(min(self._levels) + 8, -70):
            self._still += self._since_sound == 0
            if self._still >= _TAIL_FRAMES:
                self._echo = False
            return
        self._still = 0
        self._loud += self._levels[-1] > _LOUD_DBFS
        if self._echo or self._exposed % _FRAMES_A_CHECK:
            return
        if likeness(self._heard, self._played) > (_LIKELY_ECHO if self._echo is None else _CERTAIN_ECHO):
            self._echo = True
        elif self._exposed >= _TAIL_FRAMES and self._loud >= _LOUD_FRAMES:
            self._echo = False


def likeness(heard: Audio, played: Audio) -> float:
    """How far the best match of two waveforms stands out among all delays, in standard deviations.

    Every frequency counts alike (GCC-PHAT), so that two voices of one pitch do not match.
    """
    size = 2 * len(heard)
    product = np.fft.rfft(heard * _TAPER, size) * np.fft.rfft(played * _TAPER, size).conj()
    product /= np.abs(product) + 1e-9
    product[: _BAND_HZ[0] * size // RATE] = product[_BAND_HZ[1] * size // RATE :] = 0
    match = np.abs(np.fft.irfft(product)[: len(heard) // 2])
    # Against its neighbours, since two bursts of any sound match a little where they line up.
    peak = int(match.argmax())
    nearby = match[max(peak - _NEARBY, 0) : peak + _NEARBY]
    return float(match[peak] / (1.48 * np.median(nearby) + 1e-9))


GUARDS: dict[str, type[PassThrough]] = {"cancel": Canceller, "half_duplex": HalfDuplex, "off": PassThrough}
