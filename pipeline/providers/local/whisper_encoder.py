"""Whisper's encoder on a window no longer than the speech, with the rest of the 30 s made in advance.

The silence that pads a window is nearly the same whatever was said. So it is encoded once, and its 1,250
frames are merged, for each attention head, into 128 that every later window attends to as well.
The start of a long utterance is kept from its partial transcripts in the same way.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor

from turnscope.core.audio_format import RATE, Audio
from turnscope.core.onnx_session import open_session
from turnscope.pipeline.providers.local.models.runtime import Floats

_SAMPLES_PER_FRAME = 320
_FULL_FRAMES = 1500
_PADDING_FRAMES = 10
# A frame is encoded again until this many have followed it.
_UNSETTLED_FRAMES = 50
_TAIL_START = 250
_TAIL_FRAMES = 128
# Whisper floors its spectrum 80 dB below the peak. With the peak fixed, padding always looks the same.
_PEAK_FEATURE = 1.25


@dataclass
class _Settled:
    """The start of some speech, whose frames need not be encoded again."""

    audio: Audio
    # What the window that ended it attended to, that window's outputs, and how many of its frames count.
    earlier: dict[str, Floats]
    encoded: dict[str, Floats] = field(default_factory=dict)
    count: int = 0

    @property
    def context(self) -> dict[str, Floats]:
        """Attention takes frames in any order, so these simply join the tail."""
        if not self.count:
            return self.earlier
        joined = {}
        for name, value in self.earlier.items():
            axis = 3 if name.endswith("_bias") else 2
            own = np.split(self.encoded[name.removeprefix("tail_")], [self.count], axis)[0]
            joined[name] = np.concatenate([own, value], axis)
        return joined


class Encoder:
    def __init__(self, folder: Path, threads: int) -> None:
        self._session = open_session(folder / "encoder.onnx", threads)
        shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._features = FeatureExtractor(feature_size=shapes["mel"][1])
        self._no_tail = {
            name: np.zeros([size if isinstance(size, int) else 0 for size in shape], np.float32)
            for name, shape in shapes.items()
            if name.startswith("tail_")
        }
        # Each attention has keys, values and a bias: tail_NAME_k, tail_NAME_v and NAME_bias.
        for name in list(self._no_tail):
            self._no_tail[f"{name[5:-2]}_bias"] = np.zeros((1, shapes[name][1], 1, 0), np.float32)
        self._tail = dict(np.load(folder / "tail.npz")) if (folder / "tail.npz").exists() else self._no_tail
        self._settled = _Settled(np.zeros(0, np.float32), self._tail)

    def encode(self, audio: Audio, short: bool, goes_on: bool, options: Any) -> dict[str, Floats]:
        """The decoder's inputs. If `goes_on`, the audio may begin with what was encoded last."""
        frames = len(audio) // _SAMPLES_PER_FRAME + _PADDING_FRAMES
        if not short or frames > _FULL_FRAMES - _TAIL_START:
            encoded = self._run(audio, 0, _FULL_FRAMES, self._no_tail, options)
            return {name: value for name, value in encoded.items() if name.startswith("cross")}
        known = self._settled
        if not (goes_on and np.array_equal(known.audio, audio[: len(known.audio)])):
            known = _Settled(audio[:0], self._tail)
        first = len(known.audio) // _SAMPLES_PER_FRAME
        context = known.context
        encoded = self._run(audio, first, frames, context, options)
        count = max(frames - _PADDING_FRAMES - _UNSETTLED_FRAMES - first, 0)
        self._settled = _Settled(audio[: (first + count) * _SAMPLES_PER_FRAME], context, encoded, count)
        return {name: value for name, value in encoded.items() if name.startswith("cross")}

    def save_tail(self, folder: Path) -> None:
        time = np.arange(RATE) / RATE
        bursts = np.random.default_rng(0).standard_normal(RATE) * np.sin(12 * time) ** 2 / 10
        encoded = self._run(bursts.astype(np.float32), 0, _FULL_FRAMES, self._no_tail, None)
        tail: dict[str, Any] = {}
        for name in (name[:-2] for name in encoded if name.endswith("_k")):
            heads = zip(*(encoded[f"{name}_{part}"][0, :, _TAIL_START:] for part in "kv"), strict=True)
            keys, values, counts = map(np.stack, zip(*(_merge(*head) for head in heads), strict=True))
            tail[f"tail_{name}_k"], tail[f"tail_{name}_v"] = keys[None], values[None]
            tail[f"{name}_bias"] = np.log(counts)[None, :, None]
        np.savez(folder / "tail.npz", **tail)

    def _run(
        self, audio: Audio, first: int, end: int, context: dict[str, Floats], options: Any
    ) -> dict[str, Floats]:
        """The keys, values and biases of the frames from `first` to `end`, and then of `context`."""
        mel = self._features(np.pad(audio, (0, end * _SAMPLES_PER_FRAME - len(audio))))[None, :, : 2 * end]
        inputs = {"mel": mel[:, :, 2 * max(first - 1, 0) :] + (_PEAK_FEATURE - mel.max()), "first": [first]}
        biases: dict[str, Floats] = {}
        for name, value in context.items():
            if name.startswith("tail_"):
                inputs[name] = value
            else:
                own = np.zeros((*value.shape[:3], end - first), np.float32)
                biases[name] = np.concatenate([own, value], axis=3)
        inputs |= {name: bias for name, bias in biases.items() if name.startswith("self")}
        names = [value.name for value in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs, options), strict=True)) | biases


def _merge(keys: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    """K-means on the keys, started from the most unlike, since a few odd frames draw most attention."""
    chosen = [0]
    distances = np.full(len(keys), np.inf)
    while len(chosen) < _TAIL_FRAMES:
        distances = np.minimum(distances, np.square(keys - keys[chosen[-1]]).sum(axis=1))
        chosen.append(int(distances.argmax()))
    centres = keys[chosen]
    for _ in range(4):
        nearest = (np.square(centres).sum(axis=1) - 2 * keys @ centres.T).argmin(axis=1)
        members = np.eye(_TAIL_FRAMES, dtype=np.float32)[nearest].T
        counts = np.maximum(members.sum(axis=1), np.float32(1e-6))
        centres = members @ keys / counts[:, None]
    return centres, members @ values / counts[:, None], counts
