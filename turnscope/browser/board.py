"""What the live page shows. It is kept here, so that a reload or a second tab shows the same."""

from typing import Any, Literal

from turnscope.core.secrets import hide_keys

Message = dict[str, Any]
Phase = Literal["loading", "ready", "starting", "talking", "replaying", "ended"]


class Board:
    """The latest message of each kind and number. live.js has a handler for each kind."""

    def __init__(self) -> None:
        self._posted: dict[tuple[str, int], Message] = {}
        self.enter("loading")

    def post(self, kind: str, number: int = 0, **fields: Any) -> None:
        # Taken out first, so that a page gets the messages in the order in which they were posted.
        self._posted.pop((kind, number), None)
        self._posted[kind, number] = {"type": kind, "number": number, **fields}

    def enter(self, phase: Phase) -> None:
        self.post("phase", phase=phase)

    def say(self, text: str, failed: bool = False) -> None:
        self.post("message", text=hide_keys(text), failed=failed)

    def remove(self, *kinds: str) -> None:
        self._posted = {key: one for key, one in self._posted.items() if key[0] not in kinds}

    def news(self, sent: dict[tuple[str, int], Message]) -> list[Message]:
        """What a page lacks that was given `sent`, which is brought up to date."""
        # A copy, since turns are posted from the writer's thread.
        fresh = {key: one for key, one in self._posted.copy().items() if sent.get(key) is not one}
        sent.update(fresh)
        return list(fresh.values())
