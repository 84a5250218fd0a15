"""A stereo WAV file that is valid after every write."""

import struct
from pathlib import Path

from turnscope.core.audio_format import RATE, Pcm

_MAX_DATA = 0xFFFFFFFF - 36


class GrowingWav:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._size = 0
        self._write_header()

    def append(self, stereo: Pcm) -> None:
        self._file.write(stereo.astype("<i2").tobytes())
        self._size += stereo.nbytes
        self._write_header()

    def close(self) -> None:
        self._file.close()

    def _write_header(self) -> None:
        size = min(self._size, _MAX_DATA)
        self._file.seek(0)
        self._file.write(b"RIFF" + struct.pack("<I", size + 36) + b"WAVE")
        self._file.write(b"fmt " + struct.pack("<IHHIIHH", 16, 1, 2, RATE, RATE * 4, 4, 16))
        self._file.write(b"data" + struct.pack("<I", size))
        self._file.seek(0, 2)
        self._file.flush()
