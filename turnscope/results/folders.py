"""Making run folders and their files. They hold voices and words, so only their owner can read them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from turnscope.core.errors import InputError, remedy_for
from turnscope.core.unicode import is_well_formed, well_formed

RUNS = Path("runs")
# Holds a new folder for one command, until its run.json is there to do that.
CLAIM = ".claimed"
_LOCK = ".lock"
_OWNER_FOLDER, _OWNER_FILE = 0o700, 0o600


class WriteError(InputError):
    # The same for every file that one fault stops.
    cause = ""
    # The run folder that holds what was saved before it.
    saved: Path | None = None


def cannot_write(place: object, error: OSError, afterwards: str = "") -> WriteError:
    cause = f"{error.strerror}. {remedy_for(error)}"
    refusal = WriteError(f"Cannot write to {place}: {cause}. {afterwards}".strip())
    refusal.cause = cause
    return refusal


def check_folder(out: Path | None) -> None:
    """Refuse a folder that cannot be used, before any model loads."""
    if out and not is_well_formed(str(out)):
        raise InputError(f"The name {out} is not UTF-8, so no report could link to it. Choose another --out.")
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise _taken(out)
    parent = next(path for path in (out or RUNS / "x").absolute().parents if path.exists())
    if not parent.is_dir():
        raise InputError(f"{parent} is a file, so no run folder can be made in it. Choose another --out.")


def make_folder(out: Path | None) -> Path:
    """`out`, or a new folder under runs/. Of two commands that want the same one, only the first gets it."""
    check_folder(out)
    if out is None:
        name = datetime.now().strftime("%Y%m%d-%H%M%S")
        return first_free(RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    if not _claim(out):
        raise _taken(out)
    return out


def first_free(folders: Iterator[Path]) -> Path:
    return next(folder for folder in folders if not folder.exists() and _claim(folder))


def _claim(folder: Path) -> bool:
    try:
        private_folder(folder)
        # A folder that another user owns, such as a mounted volume, keeps its mode. The files are private.
        with suppress(PermissionError):
            folder.chmod(_OWNER_FOLDER)
        if RUNS.absolute() in folder.absolute().parents and not (RUNS / ".gitignore").exists():
            (RUNS / ".gitignore").write_text("*\n")
        with suppress(FileExistsError):
            (folder / CLAIM).touch(_OWNER_FILE, exist_ok=False)
            if len(list(folder.iterdir())) == 1:
                return True
            (folder / CLAIM).unlink()
    except OSError as error:
        raise cannot_write(folder, error) from error
    return False


def _taken(folder: Path) -> InputError:
    return InputError(f"{folder} already holds files. Give --out a new or empty folder.")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """For a result that can be taken up again, and so is not refused for holding files."""
    try:
        held = FileLock(folder / _LOCK, timeout=0, mode=_OWNER_FILE).acquire()
    except Timeout:
        raise InputError(
            f"Another command is writing to {folder}. Wait until it has ended, or choose another --out."
        ) from None
    with held:
        yield


def private_folder(folder: Path) -> None:
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir(_OWNER_FOLDER, exist_ok=True)


def open_private(path: Path, mode: str) -> IO[Any]:
    """Text is UTF-8."""
    encoding = None if "b" in mode else "utf-8"
    return open(path, mode, encoding=encoding, opener=lambda name, flags: os.open(name, flags, _OWNER_FILE))


def write_whole(path: Path, content: str | bytes) -> None:
    """The old file stays until the new one is complete."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        private_folder(path.parent)
        with open_private(draft, "wb") as file:
            file.write(well_formed(content).encode() if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise cannot_write(path, error) from error


def write_output(path: Path, text: str) -> None:
    """A file that the user named, which may be a link or a device, and is for others to read."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(well_formed(text), encoding="utf-8")
    except OSError as error:
        raise cannot_write(path, error) from error
