"""Silero's speech probabilities for recorded audio, many windows at a time."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from turnscope.core import compat
from turnscope.core.audio_format import Audio
from turnscope.core.onnx_session import open_session

WINDOW = 512
WINDOW_MS = 32
_CONTEXT = 64
# Silero misses quiet speech, so recordings are brought to this peak first, within reason.
_PEAK = 0.5
_MAX_GAIN = 300.0


def gain_for(peak: float) -> float:
    return _PEAK / max(peak, _PEAK / _MAX_GAIN)


def in_whole(blocks: Iterable[Audio], size: int, padded: bool = True) -> Iterator[Audio]:
    """The same audio in blocks that are multiples of `size`, but for the last one unless it is `padded`."""
    rest = np.zeros(0, np.float32)
    for block in blocks:
        rest = np.concatenate([rest, block])
        if whole := len(rest) // size * size:
            yield rest[:whole]
            rest = rest[whole:]
    if len(rest):
        yield np.pad(rest, (0, size - len(rest))) if padded else rest


@functools.cache
def load_silero() -> Any:
    """Loads Silero. A session of our own: faster-whisper's wrapper is slow to import, and keeps no state."""
    return open_session(compat.batched_silero_path())


class SileroStream:
    """Silero with its state, for audio that comes in whole windows."""

    def __init__(self) -> None:
        self._state = {name: np.zeros((1, 1, 128), np.float32) for name in "hc"}
        self._context = np.zeros(_CONTEXT, np.float32)

    def probabilities(self, block: Audio) -> Audio:
        audio = np.concatenate([self._context, np.clip(block, -1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(audio, _CONTEXT + WINDOW)[::WINDOW]
        output, self._state["h"], self._state["c"] = load_silero().run(
            None, {"input": np.ascontiguousarray(windows), **self._state}
        )
        self._context = audio[-_CONTEXT:]
        return np.asarray(output.ravel())


def probabilities(blocks: Iterable[Audio], gain: float = 1.0) -> Audio:
    stream = SileroStream()
    found = [stream.probabilities(block * np.float32(gain)) for block in in_whole(blocks, WINDOW)]
    return np.concatenate([np.zeros(0, np.float32), *found])


def holds_speech(audio: Audio) -> bool:
    """Whether there is anything at all to transcribe. It errs towards yes."""
    gain = gain_for(float(np.abs(audio).max(initial=0)))
    return any(probabilities([audio], level).max(initial=0) >= 0.4 for level in (1.0, gain))
