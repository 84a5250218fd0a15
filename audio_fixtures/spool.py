"""Decoded audio kept in a temporary file, so that memory does not grow with its length."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from turnscope.core.audio_format import Audio
from turnscope.core.errors import InputError

# 30 s at the call's rate, and a whole number of every window that is used.
BLOCK = 481_280


class Spool:
    def __init__(self) -> None:
        self.length = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __getstate__(self) -> Audio:
        """A worker may be on another machine, so it is sent the audio itself."""
        return self.read(0, self.length)

    def __setstate__(self, audio: Audio) -> None:
        Spool.__init__(self)
        self.append(audio)

    def append(self, audio: Audio) -> None:
        try:
            self._file.seek(self.length * 4)
            self._file.write(audio.astype(np.float32).tobytes())
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep decoded audio in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        self.length += len(audio)

    def read(self, start: int, end: int) -> Audio:
        self._file.seek(start * 4)
        return np.frombuffer(self._file.read(max(end - start, 0) * 4), np.float32)

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[Audio]:
        end = self.length if end is None else end
        return (self.read(position, min(position + BLOCK, end)) for position in range(start, end, BLOCK))

    def close(self) -> None:
        # After a full disk it tries the failed write again, which would hide the cause.
        with suppress(OSError):
            self._file.close()
