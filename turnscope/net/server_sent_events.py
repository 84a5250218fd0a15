"""Server-sent events, as the WHATWG HTML standard defines them. No I/O."""

import codecs
import re
from dataclasses import dataclass

from turnscope.core.failure import ServiceError

MAX_MESSAGE_BYTES = 16_000_000
TOO_LARGE = "the server sent one message over the limit of 16 MB"
# Only these end a line. str.splitlines would also split at characters that JSON may hold unescaped.
_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True, slots=True)
class Event:
    name: str
    data: str


class EventParser:
    """openai 3.76's own parser turns a comment after an `id:` line into an empty event, and fails on it."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8-sig")(errors="replace").decode
        self._line: list[str] = []
        self._after_return = False
        self._name = ""
        self._data: list[str] = []
        self._size = 0

    def feed(self, block: bytes) -> list[Event]:
        if not (text := self._decode(block)):
            return []
        skip = self._after_return and text.startswith("\n")
        self._after_return = text.endswith("\r")
        *ended, rest = _LINE_END.split(text[1:] if skip else text)
        events = []
        for end in ended:
            self._grow(end)
            line, self._line = "".join(self._line), []
            if event := self._take(line):
                events.append(event)
        self._grow(rest)
        return events

    def finish(self) -> list[Event]:
        """The standard drops a last event with no blank line after it, but some servers end that way."""
        return self.feed(b"\r\r")

    def _grow(self, text: str) -> None:
        self._line.append(text)
        self._size += len(text)
        if self._size > MAX_MESSAGE_BYTES:
            raise ServiceError(TOO_LARGE)

    def _take(self, line: str) -> Event | None:
        if not line:
            event = Event(self._name, "\n".join(self._data))
            self._name, self._data, self._size = "", [], 0
            return event if event.data.strip() or event.name == "error" else None
        field, _, value = line.partition(":")
        if field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "event":
            self._name = value.strip()
        return None
