"""Changing the rate of audio as it streams."""

import struct

import av
import numpy as np

from turnscope.core.audio_format import RATE, Pcm

MIN_RATE, MAX_RATE = 4000, 384_000
_MAX_HEADER_BYTES = 1_000_000
_PCM, _EXTENSIBLE = 1, 0xFFFE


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


class MonoStream:
    """Brings somebody else's audio to mono at the call's rate. Each piece says what its format is."""

    def __init__(self) -> None:
        self._resampler = Resampler(RATE, RATE)

    def feed(self, data: bytes, rate: int, channels: int = 1) -> Pcm:
        if rate != self._resampler.from_rate:
            self._resampler = Resampler(rate, RATE)
        samples = np.frombuffer(data, np.int16, len(data) // 2)
        if channels > 1:
            samples = np.asarray(samples.reshape(-1, channels).mean(axis=1), np.int16)
        return self._resampler.feed(samples)


def _joined(frames: list[av.AudioFrame]) -> Pcm:
    return np.concatenate(
        [np.zeros(0, np.int16), *(frame.to_ndarray()[0] for frame in frames)], dtype=np.int16
    )


def split_wav_header(data: bytes) -> tuple[int, bytes] | None:
    """The rate and the samples of a WAV stream, or None until its header is whole.

    Raises ValueError unless it is mono 16-bit PCM. The stated lengths of a stream mean nothing.
    """
    if len(data) >= 12 and data[8:12] != b"WAVE":
        raise ValueError("the RIFF stream is not WAV audio")
    position, rate = 12, None
    while position + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, position)
        position += 8
        if name == b"data":
            if rate is None:
                raise ValueError("the WAV audio does not give its format")
            return rate, data[position:]
        if position + size > _MAX_HEADER_BYTES:
            raise ValueError("the WAV audio's header is over 1 MB")
        if name == b"fmt " and size >= 16 and position + size <= len(data):
            rate = _wav_rate(data[position : position + size])
        position += size + size % 2
    return None


def _wav_rate(format_chunk: bytes) -> int:
    codec, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", format_chunk)
    if codec == _EXTENSIBLE:
        codec = int.from_bytes(format_chunk[24:26], "little")
    if (codec, channels, bits) != (_PCM, 1, 16):
        raise ValueError("the WAV audio is not 16-bit mono")
    return checked_rate(rate)


def checked_rate(rate: int) -> int:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise ValueError(f"a sample rate of {rate:,} Hz is outside {MIN_RATE:,} to {MAX_RATE:,}")
    return rate
