"""Finding one side's echo on the other by the likeness of their waveforms, and taking it out."""

from collections import deque

import numpy as np

from turnscope.core.audio_format import RATE, SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection.frame_features import STEP

MAX_ECHO_MS = 640
_REACH = MAX_ECHO_MS * SAMPLES_PER_MS
_FFT = 16_384
# Likeness is judged from 200 Hz to 3.5 kHz, which every line carries.
_BINS = slice(200 * _FFT // RATE, 3500 * _FFT // RATE)
# A step fades in and out over 4 ms, or its cut edges would match those of the other side's window.
_RISE = np.sin(np.linspace(0, np.pi / 2, 4 * SAMPLES_PER_MS, endpoint=False)) ** 2
_FADE = np.concatenate([_RISE, np.ones(STEP - 2 * len(_RISE)), _RISE[::-1]], dtype=np.float32)
# How far a delay stands out from the others, in standard deviations: enough for a vote, and for proof.
_LIKELY, _CERTAIN = 7.0, 14.0
_MIN_VOTES = 3
# A vote lapses after this many comparisons, or the chance likenesses of a long call would add up.
_VOTE_STEPS = 200
# A source that is quieter than this has no echo that matters.
_MIN_SOURCE_POWER = 10 ** (-55 / 10)

_HOP = 10 * SAMPLES_PER_MS
_TAPER = np.hanning(2 * _HOP).astype(np.float32)
_BAND_STARTS = np.array([100, 300, 550, 850, 1250, 1800, 2500, 3400, 5000]) * 2 * _HOP // RATE
# A room's echo dies away by about this much in each hop.
_TAIL_HOPS, _DECAY = 24, 10 ** (-1.6 / 10)
_TAIL = _DECAY ** np.arange(_TAIL_HOPS, dtype=np.float32)[::-1]
# A hop is the side's own if this share of it is over four times the expected echo.
_MARGIN, _OWN_SHARE = 4.0, 0.25


class EchoSuppressor:
    """Takes a step of one side and of the other, and gives the first without the second's echo.

    It learns as it goes. For a recording, pass the whole call through it twice.
    """

    def __init__(self) -> None:
        self._other = np.zeros(_REACH + (_TAIL_HOPS + 1) * _HOP + STEP, np.float32)
        self._before = np.zeros(_HOP, np.float32)
        # The delay that each recent step voted for, in units of 4 ms.
        self._votes: deque[int | None] = deque(maxlen=_VOTE_STEPS)
        self._vote_count = 0
        self._delay: int | None = None
        # The echo's power over its source's in each band, for the latest steps that could show it.
        self._couplings: deque[Audio] = deque(maxlen=60)
        self._background: Audio | None = None
        self._background_power = float("inf")
        self._suppressed_hops = 0

    @property
    def delay_ms(self) -> float | None:
        """How late the echo is, if there is any to speak of."""
        found = self._delay is not None and self._vote_count >= _MIN_VOTES and self._suppressed_hops >= 20
        return self._delay / SAMPLES_PER_MS if found and self._delay is not None else None

    def clean(self, own: Audio, other: Audio) -> Audio:
        """`process`, for audio of one step or more. A part of a step is padded."""
        steps = (np.pad(side, (0, -len(side) % STEP)).reshape(-1, STEP) for side in (own, other))
        return np.concatenate(list(map(self.process, *steps)))

    def warning(self, source: str, side: str) -> str | None:
        if self.delay_ms is None:
            return None
        return (
            f"The {source}'s echo is on the {side}'s side, {self.delay_ms:.0f} ms late, and was taken out. "
            "Quiet speech under that echo is missed."
        )

    def process(self, own: Audio, other: Audio) -> Audio:
        self._other = np.concatenate([self._other[STEP:], other - other.mean()])
        before, self._before = self._before, own[-_HOP:]
        power, source = float(own.var()), self._other[-_REACH - STEP :]
        if float(source @ source) < _MIN_SOURCE_POWER * STEP:
            # The quietest recent step stands in for what is taken out, as VADs misjudge sudden silence.
            self._background_power *= 1.05
            if power <= self._background_power:
                self._background, self._background_power = own, power + 1e-12
            return own
        if power < 1e-9:
            return own
        gain = self._match(own - own.mean(), source)
        return own if self._delay is None else self._suppress(np.concatenate([before, own]), gain)

    def _match(self, own: Audio, source: Audio) -> float:
        """Votes for the delay at which the two are alike. Gives the echo's gain if this step holds some."""
        cross = (np.fft.rfft(source, _FFT) * np.fft.rfft(own * _FADE, _FFT).conj())[_BINS]
        # With every frequency weighted alike, two vowels of the same pitch do not match.
        phases = np.zeros(_FFT // 4 + 1, np.complex64)
        phases[_BINS] = cross / (np.abs(cross) + 1e-20)
        likeness = np.abs(np.fft.irfft(phases)[: _REACH // 2 + 1])
        best = int(likeness.argmax())
        score = float(likeness[best] / (np.sqrt(np.square(likeness).mean()) + 1e-20))
        self._votes.append(None)
        # At the longest delay the two windows start together, which is a likeness of its own.
        if score < _LIKELY or 2 * best < _HOP:
            return 0.0
        delay, copy = _REACH - 2 * best, source[2 * best :][:STEP]
        energy = float(copy @ copy)
        gain = abs(float(own @ copy)) / (energy + 1e-20)
        # With no delay, only the levels tell which side is the copy.
        if energy < _MIN_SOURCE_POWER * STEP or float(own @ own) > energy * (0.7 if delay < _HOP else 8):
            return 0.0
        # A click matches any other click, and is unlike it in the rest of the step.
        if gain**2 * energy < 0.05 * float(own @ own):
            return 0.0
        self._votes[-1] = slot = round(delay / (4 * SAMPLES_PER_MS))
        self._vote_count += 1
        votes = sum(self._votes.count(slot + near) for near in (-1, 0, 1))
        if (votes >= _MIN_VOTES or score > _CERTAIN) and (self._delay is None or votes >= _MIN_VOTES):
            self._delay = delay
        return gain if self._delay is not None and abs(delay - self._delay) < _HOP else 0.0

    def _suppress(self, own: Audio, gain: float) -> Audio:
        end = len(self._other) - (self._delay or 0)
        heard = _band_powers(own)
        source = _band_powers(self._other[end - STEP - _TAIL_HOPS * _HOP : end])
        spread = np.lib.stride_tricks.sliding_window_view(source, _TAIL_HOPS, axis=0) * _TAIL
        recent = spread.max(axis=2)
        if float(self._other[end - STEP : end].var()) > 30 * _MIN_SOURCE_POWER or gain:
            whole = heard.sum() / (recent.sum() + 1e-20)
            self._couplings.append(np.minimum(heard.sum(axis=0) / (recent.sum(axis=0) + 1e-20), 10 * whole))
        if not self._couplings:
            return own[_HOP:]
        # A low rank, since a step in which both sides talk overstates it.
        coupling = np.sort(self._couplings, axis=0)[len(self._couplings) * 2 // 5]
        expected = recent * np.maximum(coupling, gain**2)
        background = np.zeros(STEP, np.float32) if self._background is None else self._background
        noise = _band_powers(background).mean(axis=0)
        beyond = np.maximum(heard - _MARGIN * (expected + noise), 0).sum(axis=1)
        echo = (beyond < _OWN_SHARE * heard.sum(axis=1)) & (expected.sum(axis=1) > 0.1 * noise.sum())
        self._suppressed_hops += int((echo & (heard.sum(axis=1) > 2 * noise.sum())).sum())
        return np.where(np.repeat(echo, _HOP), background, own[_HOP:])


def _band_powers(audio: Audio) -> Audio:
    """Hops by bands. Each span ends with its hop, so there is one fewer than `audio` has hops."""
    spans = np.lib.stride_tricks.sliding_window_view(audio, 2 * _HOP)[::_HOP]
    powers: Audio = np.add.reduceat(np.abs(np.fft.rfft(spans * _TAPER)) ** 2, _BAND_STARTS, axis=1)
    return powers
