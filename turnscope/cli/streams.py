"""Standard output and error that cannot end a call, whether their disk is full or their reader has gone."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import Any, TextIO, cast

from turnscope.core.secrets import WithoutKeys, print_no_keys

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


class _Diverted(WithoutKeys):
    """Stands in for a stdout that is kept for `results`."""

    results: TextIO


def guard_streams() -> None:
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)
    print_no_keys()


def reserve_stdout() -> None:
    """Keeps stdout for a result that a program reads. What tools and child processes print goes to stderr."""
    results, others = sys.stdout, _Diverted(sys.stderr)
    # A stream in memory has no descriptor for others to write to.
    with suppress(io.UnsupportedOperation):
        own, errors = results.fileno(), sys.stderr.fileno()
        results = _guarded(open(os.dup(own), "w", encoding=results.encoding, closefd=False))  # noqa: SIM115
        os.dup2(errors, own)
    others.results = results
    sys.stdout = cast(TextIO, others)


def results_stream() -> TextIO:
    return sys.stdout.results if isinstance(sys.stdout, _Diverted) else sys.stdout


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
    results_stream().flush()
    failure = getattr(getattr(results_stream().buffer, "raw", None), "failure", None)
    if failure is None or failure.errno in _READER_GONE:
        return None
    return (
        f"Cannot write to standard output (stdout): {failure.strerror}. Send it somewhere else. "
        "Any run folder is whole, and `turnscope report` prints it again."
    )
