"""Some servers leave a model's reasoning in the reply, between tags. It must never be spoken."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkingFilter:
    def __init__(self) -> None:
        self._thinking = False
        self._held = ""

    def feed(self, text: str) -> str:
        """The part of `text` that is outside the tags. What may be the start of a tag is held back."""
        text, spoken = self._held + text, ""
        while True:
            wanted = _CLOSE if self._thinking else _OPEN
            before, found, text = text.partition(wanted)
            if not found:
                break
            spoken += "" if self._thinking else before
            self._thinking = not self._thinking
        held = next((size for size in range(len(wanted) - 1, 0, -1) if before.endswith(wanted[:size])), 0)
        self._held = before[len(before) - held :]
        return spoken + ("" if self._thinking else before[: len(before) - held])
