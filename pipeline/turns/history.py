"""The conversation as the LLM is shown it: what the caller said, and what the caller heard."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnscope.core.dialogue import Message

_MAX_UNANSWERED = 2000
# Some models refuse a caller's message straight after a tool's.
_NOTHING_HEARD = "(The caller did not hear an answer.)"


@dataclass
class _PastExchange:
    question: str
    # None while the reply that called tools is still under way.
    heard: str | None = None
    attempt: int | None = None
    tool_steps: Sequence[Message] = ()

    def messages(self) -> list[Message]:
        """Words said before a tool call stay with that call, as far as the caller heard them."""
        messages: list[Message] = [{"role": "user", "content": self.question}]
        rest = self.heard or ""
        for step in self.tool_steps:
            if step["role"] == "assistant":
                length = len(step["content"])
                step, rest = {**step, "content": rest[:length]}, rest[length:].lstrip()
            messages.append(step)
        return [*messages, {"role": "assistant", "content": rest or _NOTHING_HEARD}]


class History:
    def __init__(self, system_prompt: str, max_exchanges: int) -> None:
        self._system_prompt = system_prompt
        self._max_exchanges = max_exchanges
        self._exchanges: list[_PastExchange] = []
        # Words that got no reply. They lead the next question, so that roles always alternate.
        self.unanswered = ""

    def messages(self, said: str) -> list[Message]:
        messages: list[Message] = (
            [{"role": "system", "content": self._system_prompt}] if self._system_prompt else []
        )
        for exchange in self._exchanges:
            messages += exchange.messages()
        return [*messages, {"role": "user", "content": self._question(said)}]

    def add(self, said: str, heard: str) -> None:
        if self._exchanges and self._exchanges[-1].heard is None:
            self._exchanges[-1].heard = heard
        elif heard and not self._question(said):
            # A greeting. Several models refuse a conversation that starts with their own message.
            self._system_prompt = f'{self._system_prompt} You began the call with: "{heard}"'.strip()
        elif heard:
            self._exchanges.append(_PastExchange(self._question(said), heard))
            self.unanswered = ""
        else:
            self.unanswered = self._question(said)[-_MAX_UNANSWERED:]
        del self._exchanges[: max(len(self._exchanges) - self._max_exchanges, 0)]

    def begin_tools(self, attempt: int, said: str) -> None:
        """Opens an exchange that stays whether or not its reply is heard, and that `add` closes."""
        self._exchanges.append(_PastExchange(self._question(said), attempt=attempt))
        self.unanswered = ""

    def set_tool_steps(self, attempt: int, steps: Sequence[Message]) -> None:
        """A result can come long after the caller has cut its reply."""
        for exchange in self._exchanges:
            if exchange.attempt == attempt:
                exchange.tool_steps = steps

    def clear(self) -> None:
        self._exchanges, self.unanswered = [], ""

    def _question(self, said: str) -> str:
        return f"{self.unanswered} {said}".strip()
