"""The audio items of one Realtime response, and what to tell the server when the caller cuts it. No I/O."""

from typing import Any

from turnscope.net.openai.realtime_events import WIRE_RATE

_BYTES_PER_MS = WIRE_RATE * 2 // 1000


class SpokenItems:
    def __init__(self) -> None:
        self.began = False
        # Each item's audio, in bytes, in the order played.
        self._sizes: dict[str, int] = {}
        self._deleted: set[str] = set()

    @property
    def ids(self) -> list[str]:
        """Those that are still in the conversation."""
        return [item for item in self._sizes if item not in self._deleted]

    def holds(self, item: str) -> bool:
        return item in self._sizes

    def add(self, item: str | None, size: int) -> None:
        self.began = True
        if item:
            self._sizes[item] = self._sizes.get(item, 0) + size

    def cut_at(self, played_ms: int) -> list[tuple[str, dict[str, Any]]]:
        """The events that leave only the first `played_ms`. The server refuses a place past an item's end."""
        events: list[tuple[str, dict[str, Any]]] = []
        left, items = played_ms * _BYTES_PER_MS, self.ids
        for item in items:
            size = self._sizes[item]
            if left <= 0 and item != items[0]:
                self._deleted.add(item)
                events.append(("conversation.item.delete", {"item_id": item}))
            elif left < size or item == items[-1]:
                place = {
                    "item_id": item,
                    "content_index": 0,
                    "audio_end_ms": min(left, size) // _BYTES_PER_MS,
                }
                events.append(("conversation.item.truncate", place))
            left -= size
        return events
