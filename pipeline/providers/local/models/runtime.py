"""Running ONNX graphs on cores that are shared with the audio path."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from turnscope.core.onnx_session import open_session
from turnscope.pipeline.model_scheduler import CancelToken

Floats = NDArray[np.float32]


def run_options(cancel: CancelToken) -> Any:
    """Options under which a run ends at its next operator once `stop` is set."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    cancel.on_set(lambda: setattr(options, "terminate", True))
    return options


class CachedDecoder:
    """A decoder graph with its attention cache. `tokens` are what the cache holds."""

    def __init__(self, path: Path, threads: int) -> None:
        self._session = open_session(path, threads)
        self._new_cache()

    def with_new_cache(self) -> "CachedDecoder":
        """The same weights, with an empty cache of its own. Memory is taken only as that fills."""
        other = copy.copy(self)
        other._new_cache()
        return other

    def _new_cache(self) -> None:
        self._binding = self._session.io_binding()
        self._binding.bind_output("logits")
        # The binding does not keep its arrays alive.
        self._bound: dict[str, Any] = {}
        self.tokens: list[int] = []
        for cache in self._session.get_inputs():
            if cache.name.startswith("cache_"):
                self.capacity: int = cache.shape[2]
                self.bind({cache.name: np.zeros(cache.shape, np.float32)})
                self._binding.bind_ortvalue_output(f"new_{cache.name}", self._bound[cache.name])

    def bind(self, inputs: Mapping[str, NDArray[Any]]) -> None:
        for name, array in inputs.items():
            self._bound[name] = onnxruntime.OrtValue.ortvalue_from_numpy(array)
            self._binding.bind_ortvalue_input(name, self._bound[name])

    def keep(self, count: int) -> None:
        del self.tokens[count:]

    def feed(self, tokens: Sequence[int], wanted: int, options: Any) -> Floats:
        """Append `tokens`, and return the logits that follow each of the last `wanted` of them."""
        length = len(self.tokens) + len(tokens)
        self.bind(
            {
                "tokens": np.array([tokens], np.int64),
                "wanted": np.arange(len(tokens) - wanted, len(tokens), dtype=np.int64),
                "last_position": np.array([length - 1], np.int32),
                "length": np.array(length, np.int32),
            }
        )
        # Bound afresh, since its shape follows `wanted`.
        self._binding.bind_output("logits")
        self._session.run_with_iobinding(self._binding, options)
        self.tokens += tokens
        return np.array(self._binding.get_outputs()[0].numpy()[0])


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    """How many tokens two sequences begin with in common."""
    pairs = zip(one, other, strict=False)
    return next((index for index, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


def log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max()
    return shifted - np.float32(np.log(np.exp(shifted).sum()))
