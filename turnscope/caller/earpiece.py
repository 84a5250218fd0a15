"""The caller's end of the line, which plays what the agent sends. No clock and no I/O."""

from collections import deque

from turnscope.caller.connections.base import Bookmark
from turnscope.core.audio_format import Pcm
from turnscope.core.playback_queue import PlaybackQueue


class Earpiece:
    """A playback queue that can be held, and that has bookmarks. Times are positions in samples."""

    def __init__(self, position: int = 0) -> None:
        self._queue = PlaybackQueue(position)
        # Each goes back to the agent when the playback reaches its position.
        self._bookmarks: deque[tuple[int, Bookmark]] = deque()
        # While it is held: since when, and the audio and bookmarks that wait, in order.
        self.held_since: int | None = None
        self._kept: list[Pcm | Bookmark] = []

    @property
    def position(self) -> int:
        return self._queue.position

    @property
    def queued(self) -> int:
        """How much will play if nothing more comes."""
        return self._queue.queued

    @property
    def kept(self) -> int:
        return sum(len(piece) for piece in self._kept if not isinstance(piece, Bookmark))

    def add(self, now: int, piece: Pcm | Bookmark) -> None:
        if self.held_since is not None:
            self._kept.append(piece)
        elif isinstance(piece, Bookmark):
            self._bookmarks.append((self._queue.end, piece))
        else:
            self._queue.add(now, piece)

    def hold(self, now: int) -> None:
        if self.held_since is not None:
            return
        self.held_since, start = now, self.position
        ahead = self._queue.play(self.queued)
        cut = max(now - start, 0)
        self._queue = PlaybackQueue(start)
        self._queue.add(start, ahead[:cut])
        later = [(position, bookmark) for position, bookmark in self._bookmarks if position > now]
        self._bookmarks = deque(entry for entry in self._bookmarks if entry[0] <= now)
        for position, bookmark in later:
            self._kept += [ahead[cut : position - start], bookmark]
            cut = position - start
        self._kept.append(ahead[cut:])

    def release(self, now: int) -> None:
        kept, self._kept, self.held_since = self._kept, [], None
        for piece in kept:
            self.add(now, piece)

    def clear(self, now: int) -> bool:
        """Drops what has not sounded by `now`, and says whether there was any sound in it.

        Its bookmarks come back at once, as Twilio's do.
        """
        self.release(now)
        self._bookmarks = deque((0, bookmark) for _, bookmark in self._bookmarks)
        return self._queue.clear(now)

    def play(self, count: int) -> tuple[Pcm, list[Bookmark]]:
        """The next `count` samples, and the bookmarks that they reach."""
        pcm, reached = self._queue.play(count), []
        while self._bookmarks and self._bookmarks[0][0] <= self.position:
            reached.append(self._bookmarks.popleft()[1])
        return pcm, reached
