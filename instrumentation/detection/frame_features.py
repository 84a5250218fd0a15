"""What each 32 ms of a side sounds like: the evidence that tells speech from other sounds."""

from dataclasses import dataclass

import numpy as np

from turnscope.core.audio_format import RATE, SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection import silero

# Audio is judged a step at a time, so that a live call and its recording give the same answer.
# A step is a whole number of Silero's windows, of level windows and of a call's frames.
STEP_MS = 160
STEP = STEP_MS * SAMPLES_PER_MS
_FRAMES = STEP // silero.WINDOW

_SPAN, _FFT = 768, 1024
_TAPER = np.hanning(_SPAN).astype(np.float32)
# As bins: a line carries 60 Hz to 4 kHz, and a pitch shows best under 2 kHz.
_LOW, _PITCH_HIGH, _HIGH = 4, 128, 256
# Periods of 2.5 to 14.5 ms, in samples at half the rate.
_PERIODS = slice(20, 116)
_TAPER_LIKENESS = np.fft.irfft(np.abs(np.fft.rfft(_TAPER[::2], _FFT // 2)) ** 2)
_TAPER_LIKENESS = _TAPER_LIKENESS[_PERIODS] / _TAPER_LIKENESS[0]
_VOICED, _STEADY = 0.5, 0.96
# A beep has this share of its power in two narrow peaks. So has a hummed "m", but at a lower pitch.
_PURE_SHARE, _PEAK_BINS, _MIN_PURE_HZ = 0.99, 3, 390
# Silero misses more words over digital silence than over a little noise.
_DITHER = np.random.default_rng(0).standard_normal(2 * STEP, np.float32) * np.float32(0.004)
_RUN_UP = 3 * silero.WINDOW


@dataclass(frozen=True, slots=True)
class FrameFeatures:
    start_ms: float
    dbfs: float
    # Silero's probability of speech.
    speech: float = 0.0
    # How well it repeats at one pitch, from 0 to 1.
    voicing: float = 0.0
    # Its partials are where they were 64 ms before, as a tone's or a note's are. A voice's glide.
    steady: bool = False
    peak_hz: float = 0.0
    # It is one or two sine waves, which shows even in a beep that is too short to be steady.
    pure: bool = False

    @property
    def voiced(self) -> bool:
        return self.voicing > _VOICED

    @property
    def gliding(self) -> bool:
        return self.voiced and not self.steady

    @property
    def end_ms(self) -> float:
        return self.start_ms + silero.WINDOW_MS


class FrameAnalyzer:
    """Describes the steps of one side, in order. Quiet steps cost almost nothing."""

    def __init__(self) -> None:
        self._before = np.zeros(STEP, np.float32)
        self._silero: silero.SileroStream | None = None
        self._peak = 0.0

    def describe(self, step: Audio, start_ms: float, sounding: bool) -> list[FrameFeatures]:
        before, self._before = self._before, step
        levels = (10 * np.log10(np.square(step).reshape(_FRAMES, -1).mean(axis=1) + 1e-12)).tolist()
        starts = [start_ms + index * silero.WINDOW_MS for index in range(_FRAMES)]
        if not sounding:
            # Each sound meets a fresh Silero: after long silence or noise its state is slow to find speech.
            self.forget()
            return [FrameFeatures(*pair) for pair in zip(starts, levels, strict=True)]
        audio = np.concatenate([before, step])
        columns = zip(starts, levels, self._speech(audio), *_harmonics(audio), strict=True)
        return [FrameFeatures(*row) for row in columns]

    def forget(self) -> None:
        """Gives the next step a fresh Silero."""
        self._silero, self._peak = None, 0.0

    def _speech(self, audio: Audio) -> list[float]:
        count = STEP if self._silero else STEP + _RUN_UP
        self._silero = self._silero or silero.SileroStream()
        self._peak = max(0.9 * self._peak, float(np.abs(audio[-count:]).max()))
        scaled = audio[-count:] * np.float32(silero.gain_for(self._peak)) + _DITHER[:count]
        return list(self._silero.probabilities(scaled)[-_FRAMES:].tolist())


def _harmonics(audio: Audio) -> tuple[list[float], list[bool], list[float], list[bool]]:
    """For each frame of the last step: its `voicing`, `steady`, `peak_hz` and `pure`."""
    first = len(audio) - _SPAN - (_FRAMES + 1) * silero.WINDOW
    spans = np.lib.stride_tricks.sliding_window_view(audio[first:], _SPAN)[:: silero.WINDOW]
    spectra = np.abs(np.fft.rfft(spans * _TAPER, _FFT)[:, :_HIGH])
    spectra[:, :_LOW] = 0
    # Less than the square, so that one strong resonance in a noise does not pass for a pitch.
    likeness = np.fft.irfft(spectra[2:, :_PITCH_HIGH] ** 1.5, _FFT // 2)
    voicing = (likeness[:, _PERIODS] / _TAPER_LIKENESS).max(axis=1) / (likeness[:, 0] + 1e-20)
    shapes = spectra / (np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-20)
    steadiness = (shapes[2:] * shapes[:-2]).sum(axis=1)
    peaks_hz = spectra[2:].argmax(axis=1) * RATE / _FFT
    rest = np.square(shapes[2:])
    for _ in range(2):
        rest[np.abs(np.arange(_HIGH) - rest.argmax(axis=1)[:, None]) <= _PEAK_BINS] = 0
    pure = (rest.sum(axis=1) < 1 - _PURE_SHARE) & (peaks_hz > _MIN_PURE_HZ)
    return voicing.tolist(), (steadiness > _STEADY).tolist(), peaks_hz.tolist(), pure.tolist()
