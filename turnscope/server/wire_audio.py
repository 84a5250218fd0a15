"""Raw audio as the vendors' sockets carry it."""

import base64
import warnings
from typing import Annotated

import numpy as np
from pydantic import Field

from turnscope.core.audio_format import RATE, Pcm, to_audio, to_pcm
from turnscope.core.errors import InputError
from turnscope.core.resampling import Resampler

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import audioop

SampleRate = Annotated[int, Field(ge=8000, le=48_000)]
# Deepgram's names, Cartesia's and LiveKit's, and OpenAI's.
_CODINGS = {
    **dict.fromkeys(("linear16", "pcm_s16le", "audio/pcm"), "s16"),
    **dict.fromkeys(("linear32", "pcm_f32le"), "f32"),
    **dict.fromkeys(("mulaw", "pcm_mulaw", "audio/pcmu"), "ulaw"),
    **dict.fromkeys(("alaw", "pcm_alaw", "audio/pcma"), "alaw"),
}
_WIDTHS = {"s16": 2, "f32": 4, "ulaw": 1, "alaw": 1}


class WireAudio:
    """One stream of mono audio."""

    def __init__(self, encoding: str, rate: int) -> None:
        if encoding not in _CODINGS:
            raise InputError(
                f"The encoding {encoding!r:.40} is not served. Use 16-bit or float PCM, mu-law or A-law."
            )
        self.rate, self._coding = rate, _CODINGS[encoding]
        self._resampler, self._rest = Resampler(rate, RATE), b""

    def decode(self, data: bytes) -> Pcm:
        """At the stack's rate. `data` may end in the middle of a sample."""
        data = self._rest + data
        whole = len(data) - len(data) % _WIDTHS[self._coding]
        data, self._rest = data[:whole], data[whole:]
        if self._coding == "f32":
            data = to_pcm(np.nan_to_num(np.frombuffer(data, np.float32)).clip(-1, 1)).tobytes()
        elif self._coding != "s16":
            data = (audioop.ulaw2lin if self._coding == "ulaw" else audioop.alaw2lin)(data, 2)
        return self._resampler.feed(data)

    def encode(self, pcm: bytes) -> bytes:
        """`pcm` is 16-bit, and already at this stream's rate."""
        if self._coding in ("s16", "f32"):
            return pcm if self._coding == "s16" else to_audio(pcm).tobytes()
        return (audioop.lin2ulaw if self._coding == "ulaw" else audioop.lin2alaw)(pcm, 2)


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: object) -> bytes:
    try:
        return base64.b64decode(text if isinstance(text, str) else "?", validate=True)
    except ValueError:
        raise InputError("`audio` must be a string in base64.") from None
