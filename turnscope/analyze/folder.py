"""Finding the calls in a folder of recordings, and the day of each."""

import os
import re
from contextlib import suppress
from datetime import date
from pathlib import Path

from turnscope.audio_fixtures.audio import SUFFIXES
from turnscope.core.errors import InputError
from turnscope.core.notices import notify
from turnscope.results.manifest import MANIFEST

_CALLER_SUFFIX = re.compile(r"(?<![a-z])caller$", re.IGNORECASE)
_DATE = re.compile(r"(?<!\d)(20\d\d)(?:([-_./])(\d\d)\2(\d\d)(?!\d)|(\d\d)(\d\d)(?:\d{4}|\d{6})?(?!\d))")
# Seconds or milliseconds since 1970, from 2017 to 2033.
_EPOCH = re.compile(r"(?<![\da-z])(1[5-9]\d{8})(?:\d{3})?(?![\da-z])", re.IGNORECASE)


def find_calls(folder: Path) -> list[tuple[Path, Path | None]]:
    """Each call's file, in order of name, with its agent's file if it is a pair of X-caller and X-agent."""
    audio = sorted(_audio_files(folder))
    by_name = {str(path.with_suffix("")).lower(): path for path in audio}
    agents = {
        path: by_name.get(_CALLER_SUFFIX.sub("agent", name))
        for name, path in by_name.items()
        if _CALLER_SUFFIX.search(name)
    }
    paired = set(agents.values())
    return [(path, agents.get(path)) for path in audio if path not in paired]


def _audio_files(folder: Path) -> list[Path]:
    """Each file once. Links are followed last, so that a file goes by its own name if it has one here."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    roots, walked, files = [folder], set(), []
    for root in roots:
        for parent, folders, names in os.walk(root, onerror=refuse):
            here = Path(parent)
            # An analysis holds only copies of calls.
            if here.resolve() in walked or (here != folder and _is_analysis(here)):
                folders.clear()
                continue
            walked.add(here.resolve())
            # Hidden files are an operating system's.
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for link in filter(Path.is_symlink, map(here.joinpath, folders)):
                if link.resolve() in folder.resolve().parents:
                    notify(f"The link {link} leads to a folder above {folder}, and is not followed.")
                else:
                    roots.append(link)
            for path in (here / name for name in sorted(names) if not name.startswith(".")):
                if path.suffix.lower() in SUFFIXES:
                    files.append(path)
                elif path.is_symlink() and not path.exists():
                    notify(f"The link {path} leads nowhere, so no calls were looked for there.")
    own_names_last = sorted(files, key=Path.is_symlink)[::-1]
    return list({os.path.realpath(path): path for path in own_names_last}.values())


def day_of(source: str, file: Path) -> tuple[date, bool]:
    """A call's day, and whether its name gave that."""
    if named := day_in_name(source):
        return named, True
    with suppress(OSError):
        return date.fromtimestamp(file.stat().st_mtime), False
    return date.today(), False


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
