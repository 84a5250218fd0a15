"""Which version of a bot's code was run. None of the code is kept, and neither is its path."""

import hashlib
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

_GIT_S = 2
_DIGITS = 12


@cache
def revision_of(source: Path) -> dict[str, str | bool]:
    """`source` is the bot's file or folder. It is read once, as a running bot does not see later edits."""
    found: dict[str, str | bool] = {}
    with suppress(OSError):
        found["file_digest"] = _digest(source.read_bytes())
    folder = source if source.is_dir() else source.parent
    # It may have no repository, or the machine no git.
    with suppress(OSError, subprocess.SubprocessError):
        found["commit"] = _git(folder, "rev-parse", "--verify", "HEAD").decode()[:_DIGITS]
        # A digest tells one set of changes from another. Untracked files would count the runs themselves.
        changes = _git(folder, "diff-index", "--patch", "--full-index", "HEAD", "--")
        found["uncommitted_changes"] = bool(changes) and _digest(changes)
    return found


def _git(folder: Path, *arguments: str) -> bytes:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_S, check=True)
    return done.stdout


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]
