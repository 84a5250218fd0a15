"""The one error that users are meant to see, and how to own up to any other."""

import difflib
import errno
import traceback
from collections.abc import Iterable
from pathlib import Path

from turnscope.core.failure import Failure
from turnscope.core.secrets import brief, hide_keys

_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space",
    errno.EMFILE: "Raise the limit on open files, with ulimit -n",
    errno.ENFILE: "Close other programs, or raise the system's limit on open files",
    errno.EFBIG: "Raise the limit on a file's size, with ulimit -f",
}


class InputError(Exception):
    """Bad input or set-up. The message names the cause and the remedy, and is shown without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(hide_keys(message))


def remedy_for(error: OSError) -> str:
    return _REMEDIES.get(error.errno or 0, "Check the path and its permissions")


def own_failure(error: BaseException, doing: str = "") -> Failure:
    """An exception that no service, agent or input caused, with the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    where = f" in {doing}" if doing else ""
    cause = brief(f"{type(error).__name__}: {error}")
    return Failure("turnscope", "exception", f"Turnscope itself failed{where}: {cause}{place}")


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or all of them when none is near."""
    known = list(choices)
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."
