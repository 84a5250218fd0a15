"""Changing the rate of audio as it streams."""

import av
import numpy as np

from turnscope.core.audio_format import Pcm


class Resampler:
    """Resamples a stream.

    It holds back 2 ms at most. soxr's streams hold back tens, and give their output in bursts.
    """

    def __init__(self, from_rate: int, to_rate: int) -> None:
        self.from_rate = from_rate
        self._filter = av.AudioResampler("s16", "mono", to_rate) if from_rate != to_rate else None
        self._odd_byte = b""

    def feed(self, audio: bytes | Pcm) -> Pcm:
        """Resamples the next piece. Bytes may end in the middle of a sample."""
        if isinstance(audio, bytes):
            data = self._odd_byte + audio
            whole = len(data) // 2
            audio, self._odd_byte = np.frombuffer(data, np.int16, whole), data[whole * 2 :]
        if self._filter is None or not len(audio):
            return audio
        frame = av.AudioFrame.from_ndarray(audio[None].copy(), format="s16", layout="mono")
        frame.sample_rate = self.from_rate
        return _joined(self._filter.resample(frame))

    def flush(self) -> Pcm:
        return _joined(self._filter.resample(None) if self._filter else [])


def _joined(frames: list[av.AudioFrame]) -> Pcm:
    return np.concatenate(
        [np.zeros(0, np.int16), *(frame.to_ndarray()[0] for frame in frames)], dtype=np.int16
    )


def split_wav_header(data: bytes) -> tuple[int, bytes] | None:
    """The rate and the samples of a mono 16-bit WAV stream, or None until its header is whole."""
    position, rate = 12, 0
    while position + 8 <= len(data):
        name, size = (
            data[position : position + 4],
            int.from_bytes(data[position + 4 : position + 8], "little"),
        )
        body = data[position + 8 :]
        if name == b"data":
            return rate, body
        if name == b"fmt " and len(body) >= 16:
            if (body[2], body[14]) != (1, 16):
                raise ValueError("the WAV audio is not 16-bit mono")
            rate = int.from_bytes(body[4:8], "little")
        position += 8 + size + size % 2
    return None
