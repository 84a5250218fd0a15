"""Finding the calls in a folder of recordings, and the day of each."""

import os
import re
from contextlib import suppress
from datetime import date
from pathlib import Path

from turnscope.audio_fixtures.audio import SUFFIXES
from turnscope.core.errors import InputError
from turnscope.results.manifest import MANIFEST

_CALLER_SUFFIX = re.compile(r"(?<![a-z])caller$", re.IGNORECASE)
_DATE = re.compile(r"(?<!\d)(20\d\d)(?:([-_./])(\d\d)\2(\d\d)(?!\d)|(\d\d)(\d\d)(?:\d{4}|\d{6})?(?!\d))")
# Seconds or milliseconds since 1970, from 2017 to 2033.
_EPOCH = re.compile(r"(?<![\da-z])(1[5-9]\d{8})(?:\d{3})?(?![\da-z])", re.IGNORECASE)


def find_calls(folder: Path) -> list[tuple[Path, Path | None]]:
    """Each call's file, in order of name, with its agent's file if it is a pair of X-caller and X-agent."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        # Hidden files are an operating system's, and an analysis holds only copies of calls.
        folders[:] = [
            one for one in folders if not one.startswith(".") and not _is_analysis(Path(parent, one))
        ]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    audio = sorted(path for path in files if path.suffix.lower() in SUFFIXES)
    if not audio:
        raise InputError(f"{folder} holds no audio files. Name a folder of recordings, such as WAV or MP3.")
    by_name = {str(path.with_suffix("")).lower(): path for path in audio}
    agents = {
        path: by_name.get(_CALLER_SUFFIX.sub("agent", name))
        for name, path in by_name.items()
        if _CALLER_SUFFIX.search(name)
    }
    paired = set(agents.values())
    return [(path, agents.get(path)) for path in audio if path not in paired]


def day_in_name(source: str) -> date | None:
    """The last date in a file's name or its folders', as in 2026-03-01, 20260301 or 2026/03/01."""
    for match in reversed(list(_DATE.finditer(source))):
        with suppress(ValueError):
            return date(int(match[1]), int(match[3] or match[5]), int(match[4] or match[6]))
    epoch = _EPOCH.search(source)
    return date.fromtimestamp(int(epoch[1])) if epoch else None


def _is_analysis(folder: Path) -> bool:
    with suppress(OSError), (folder / MANIFEST).open("rb") as file:
        return b'"command": "analyze"' in file.read(200)
    return False
