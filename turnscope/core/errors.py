"""The one error that users are meant to see, and how to own up to any other."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

from turnscope.core.failure import Failure
from turnscope.core.secrets import brief


class InputError(Exception):
    """Bad input or set-up. The message names the cause and the remedy, and is shown without a traceback."""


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
