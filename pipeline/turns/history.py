"""The conversation as the LLM is shown it: what the caller said, and what the caller heard."""

from turnscope.pipeline.providers.interfaces import Message

_MAX_UNANSWERED = 2000


class History:
    def __init__(self, system_prompt: str, max_exchanges: int) -> None:
        self._system_prompt = system_prompt
        self._max_exchanges = max_exchanges
        self._exchanges: list[tuple[str, str]] = []
        # Words that got no reply. They lead the next question, so that roles always alternate.
        self._unanswered = ""

    def messages(self, said: str) -> list[Message]:
        messages: list[Message] = (
            [{"role": "system", "content": self._system_prompt}] if self._system_prompt else []
        )
        for question, answer in self._exchanges:
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        return [*messages, {"role": "user", "content": self._question(said)}]

    def add(self, said: str, heard: str) -> None:
        if heard and not said:
            # A greeting. Several models refuse a conversation that starts with their own message.
            self._system_prompt = f'{self._system_prompt} You began the call with: "{heard}"'.strip()
        elif heard:
            self._exchanges.append((self._question(said), heard))
            del self._exchanges[: max(len(self._exchanges) - self._max_exchanges, 0)]
            self._unanswered = ""
        else:
            self._unanswered = self._question(said)[-_MAX_UNANSWERED:]

    def clear(self) -> None:
        self._exchanges, self._unanswered = [], ""

    def _question(self, said: str) -> str:
        return f"{self._unanswered} {said}".strip()
