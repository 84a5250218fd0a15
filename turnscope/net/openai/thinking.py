"""Some servers leave a model's reasoning in the reply, between tags. It must never be spoken."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkingFilter:
    """Splits a reply into reasoning and speech.

    Some chat templates put the opening tag in the prompt, so that the reply has only the closing one.
    `opened` says that this server is known to do so.
    """

    def __init__(self, opened: bool = False) -> None:
        # A closing tag came with none before it, so all that had passed until then was reasoning.
        self.closed_unopened = False
        self._thinking = opened
        self._seen_tag = False
        self._held = ""
        # The text that was taken for reasoning only because of `opened`.
        self._presumed = ""

    def feed(self, text: str) -> str:
        """The part of `text` that is outside the tags. What may be the start of a tag is held back."""
        text, spoken = self._held + text, ""
        while found := [(text.index(tag), tag) for tag in (_OPEN, _CLOSE) if tag in text]:
            at, tag = min(found)
            if not self._thinking and tag == _CLOSE and not self._seen_tag:
                self.closed_unopened = True
            elif not self._thinking:
                spoken += text[:at]
            text, self._thinking, self._seen_tag = text[at + len(tag) :], tag == _OPEN, True
        start = text.rfind("<")
        may_be_tag = start >= 0 and any(tag.startswith(text[start:]) for tag in (_OPEN, _CLOSE))
        text, self._held = (text[:start], text[start:]) if may_be_tag else (text, "")
        if self._thinking and not self._seen_tag:
            self._presumed += text
        return spoken + ("" if self._thinking else text)

    def flush(self) -> str:
        """What is still to be spoken, once the model has ended its reply by itself."""
        if self._seen_tag:
            return "" if self._thinking else self._held
        return self._presumed + self._held
