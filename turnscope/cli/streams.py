"""Standard output and error that cannot end a call, whether their disk is full or their reader has gone."""

import errno
import io
import sys
from typing import Any, TextIO

# Windows gives EINVAL for a pipe whose reader has gone.
_READER_GONE = (errno.EPIPE, errno.EINVAL)


class _ForgivingFile(io.FileIO):
    """Drops all that is written after the first failure, and remembers that failure."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def guard_streams() -> None:
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)


def _guarded(stream: TextIO | None) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream or io.TextIOWrapper(io.BytesIO())
    if stream.isatty() or not isinstance(getattr(stream.buffer, "raw", stream.buffer), io.FileIO):
        stream.reconfigure(errors="replace")
        return stream
    file = _ForgivingFile(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(file), stream.encoding, "replace", line_buffering=True)


def stdout_failure() -> str | None:
    """Why the results could not be printed. A reader that has seen enough, such as `head`, is no failure."""
    sys.stdout.flush()
    failure = getattr(getattr(sys.stdout.buffer, "raw", None), "failure", None)
    if failure is None or failure.errno in _READER_GONE:
        return None
    return (
        f"Cannot write to standard output (stdout): {failure.strerror}. Send it somewhere else. "
        "Any run folder is whole, and `turnscope report` prints it again."
    )
