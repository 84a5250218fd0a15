"""A stereo WAV file that is valid after every write."""

import wave
from pathlib import Path

from turnscope.core.audio_format import RATE, Pcm
from turnscope.results.folders import open_private

# What a WAV header can count: 18 hours. Later audio is still kept, and our reader finds it.
_MAX_FRAMES = (0xFFFFFFFF - 36) // 4


class GrowingWav:
    def __init__(self, path: Path) -> None:
        self._file = open_private(path, "wb")
        self._wav = wave.open(self._file, "wb")  # noqa: SIM115
        self._wav.setparams((2, 2, RATE, 0, "NONE", ""))
        self._wav.writeframes(b"")
        self._file.flush()
        self._frames = 0

    def append(self, stereo: Pcm) -> None:
        self._frames += len(stereo)
        (self._wav.writeframes if self._frames <= _MAX_FRAMES else self._file.write)(stereo.tobytes())
        self._file.flush()

    def close(self) -> None:
        with self._file:
            self._wav.close()
