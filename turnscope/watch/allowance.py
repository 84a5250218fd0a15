"""How much of the disk the recordings under one folder may take."""

from contextlib import suppress
from pathlib import Path

from turnscope.results.manifest import AUDIO

# A call's page holds a small copy of its audio.
_WITH_PAGE = 1.1


class Allowance:
    """Shared by a process's calls. Nothing is ever deleted to make room."""

    def __init__(self, parent: Path, limit_mb: float) -> None:
        self._parent = parent
        self._limit = limit_mb * 1e6 / _WITH_PAGE
        self._used = 0
        self.spent = (
            f"The recordings under {parent} have reached their limit of {limit_mb:,g} MB, so no more audio "
            "is stored. Move some away, or raise --record-limit."
        )

    def recount(self) -> None:
        """Other processes add to the folder, and its owner may have made room."""
        used = 0
        for path in self._parent.glob(f"call-*/{AUDIO}"):
            with suppress(FileNotFoundError):
                used += path.stat().st_size
        self._used = used

    def has_room(self, size: int) -> bool:
        return self._used + size <= self._limit

    def take(self, size: int) -> None:
        self._used += size
