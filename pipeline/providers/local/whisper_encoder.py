"""Whisper's encoder on a window no longer than the speech, with the rest of the 30 s made in advance.

The silence that pads a window is nearly the same whatever was said. So it is encoded once, and its 1,250
frames are merged, for each attention head, into 128 that every later window attends to as well.
"""

from pathlib import Path
from typing import Any

import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor

from turnscope.core.audio_format import RATE, Audio
from turnscope.pipeline.providers.local.models.runtime import Floats, open_session

_SAMPLES_PER_FRAME = 320
_FULL_FRAMES = 1500
_PADDING_FRAMES = 10
_TAIL_START = 250
_TAIL_FRAMES = 128
# Whisper floors its spectrum 80 dB below the peak. With the peak fixed, padding always looks the same.
_PEAK_FEATURE = 1.25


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

    def encode(self, audio: Audio, short: bool, options: Any) -> dict[str, Floats]:
        """The decoder's inputs."""
        return self._run(audio, short, "cross", options)

    def save_tail(self, folder: Path) -> None:
        time = np.arange(RATE) / RATE
        bursts = np.random.default_rng(0).standard_normal(RATE) * np.sin(12 * time) ** 2 / 10
        encoded = self._run(bursts.astype(np.float32), False, "", None)
        tail: dict[str, Any] = {}
        for name in (name[:-2] for name in encoded if name.endswith("_k")):
            heads = zip(*(encoded[f"{name}_{part}"][0, :, _TAIL_START:] for part in "kv"), strict=True)
            keys, values, counts = map(np.stack, zip(*(_merge(*head) for head in heads), strict=True))
            tail[f"tail_{name}_k"], tail[f"tail_{name}_v"] = keys[None], values[None]
            tail[f"{name}_bias"] = np.log(counts)[None, :, None]
        np.savez(folder / "tail.npz", **tail)

    def _run(self, audio: Audio, short: bool, prefix: str, options: Any) -> dict[str, Floats]:
        frames = len(audio) // _SAMPLES_PER_FRAME + _PADDING_FRAMES
        if not short or frames > _FULL_FRAMES - _TAIL_START:
            frames, short = _FULL_FRAMES, False
        mel = self._features(np.pad(audio, (0, frames * _SAMPLES_PER_FRAME - len(audio))))[
            None, :, : 2 * frames
        ]
        inputs = {"mel": np.ascontiguousarray(mel + (_PEAK_FEATURE - mel.max()))}
        biases: dict[str, Floats] = {}
        for name, value in (self._tail if short else self._no_tail).items():
            if name.startswith("tail_"):
                inputs[name] = value
            else:
                padded = np.concatenate([np.zeros((*value.shape[:3], frames), np.float32), value], axis=3)
                (biases if name.startswith("cross") else inputs)[name] = padded
        wanted = [value.name for value in self._session.get_outputs() if value.name.startswith(prefix)]
        return dict(zip(wanted, self._session.run(wanted, inputs, options), strict=True)) | biases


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
