"""A local chat model, decoded greedily so that a replay gets the same replies each time."""

import copy
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Self

import numpy as np

from turnscope.core.chunker import Chunker
from turnscope.core.dialogue import Message, ReplyItem, Request, Token, TokenUsage, ToolSpec
from turnscope.pipeline.model_scheduler import CancelToken, ModelScheduler, PreemptedError, Priority
from turnscope.pipeline.providers.interfaces import LlmProvider
from turnscope.pipeline.providers.local.chat_format import ChatFormat
from turnscope.pipeline.providers.local.models.runtime import (
    CachedDecoder,
    Floats,
    log_softmax,
    run_options,
    shared_length,
)
from turnscope.pipeline.providers.local.prompted_tools import CALL_TOKENS, OPEN, CallReader, as_text
from turnscope.pipeline.service_settings import RealLlmSettings

# Few enough that little is lost when reading ahead is stopped, and enough to be efficient.
_TOKENS_PER_READ = 24
# The caller waits for this many tokens of a reply, and replies often open alike.
_OPENING_TOKENS, _MATCHED_TOKENS = 6, 3
_CT2_CONTEXT = 2048
# For a message with no full stop of its own, after which the model could have been asked.
_ENDS_AFTER_A_MARK = 0.5


class LlmRuntime(ABC):
    """The defaults are those of a runtime that keeps no cache between requests."""

    device: str
    capacity: int
    # Then closing its generator waits for that thread, and so must not happen on the event loop.
    has_own_thread = False

    @abstractmethod
    def generate(self, prompt: list[int], max_tokens: int, cancel: CancelToken) -> Generator[int]: ...

    def read(self, prompt: list[int], cancel: CancelToken) -> bool:
        """Take one step towards having `prompt` cached, and say whether there is more to do."""
        return False

    def last_logits(self, prompt: list[int], count: int, cancel: CancelToken) -> Floats | None:
        """The logits that follow each of the prompt's last `count` tokens, if this runtime shows them."""
        return None

    def with_new_cache(self) -> "LlmRuntime":
        """The same model, for another conversation at the same time."""
        return self


class OnnxRuntime(LlmRuntime):
    """Keeps the last prompt's cache, and reuses as much of it as the next prompt begins with."""

    device = "cpu"

    def __init__(self, folder: Path, chat: ChatFormat, threads: int, reuse: bool) -> None:
        self._decoder = CachedDecoder(folder / "decoder.onnx", threads)
        self._end_ids = set(chat.end_ids)
        self._reuse = reuse
        self.capacity = self._decoder.capacity
        # The prompt that `last_logits` read, with the first token of its reply.
        self._begun: list[int] = []

    def generate(self, prompt: list[int], max_tokens: int, cancel: CancelToken) -> Generator[int]:
        begun, self._begun = self._begun, []
        if begun[:-1] != prompt and not self._reuse:
            self._decoder.keep(0)
        tokens = list(prompt)
        chosen = begun[-1:] if begun[:-1] == prompt else []
        for count in range(max_tokens):
            if not chosen:
                opening = min(_OPENING_TOKENS, max_tokens) if self._reuse else 0
                guesses = _as_before(tokens, opening - count - 1)
                chosen = self._read_all(tokens + guesses, cancel, len(guesses) + 1).argmax(axis=1).tolist()
                del chosen[shared_length(chosen, guesses) + 1 :]
            tokens.append(chosen.pop(0))
            if tokens[-1] in self._end_ids:
                return
            yield tokens[-1]

    def read(self, prompt: list[int], cancel: CancelToken) -> bool:
        if shared_length(self._decoder.tokens, prompt) == len(prompt):
            return False
        return self._step(prompt, cancel, wanted=0) is None

    def last_logits(self, prompt: list[int], count: int, cancel: CancelToken) -> Floats:
        if not self._reuse:
            self._decoder.keep(0)
        logits = self._read_all(prompt, cancel, count)
        self._begun = [*prompt, int(np.argmax(logits[-1]))]
        return logits

    def with_new_cache(self) -> "OnnxRuntime":
        other = copy.copy(self)
        other._decoder = self._decoder.with_new_cache()
        return other

    def _read_all(self, tokens: list[int], cancel: CancelToken, wanted: int) -> Floats:
        # The cache is checked on every step, since another call may have used it in between.
        while (logits := self._step(tokens, cancel, wanted)) is None:
            pass
        return logits

    def _step(self, tokens: list[int], cancel: CancelToken, wanted: int) -> Floats | None:
        """Feed the next stretch of `tokens`. Returns logits once it has reached their end."""
        cached = min(shared_length(self._decoder.tokens, tokens), len(tokens) - max(wanted, 1))
        self._decoder.keep(cached)
        end = cached + _TOKENS_PER_READ * (2 if wanted else 1)
        last = end > len(tokens) - max(wanted, 1)
        end = len(tokens) if last else end
        logits = self._decoder.feed(tokens[cached:end], wanted if last else 0, run_options(cancel))
        return logits if last else None


def _as_before(tokens: list[int], count: int) -> list[int]:
    """What followed the last few tokens when they last occurred. One pass can check all these guesses."""
    for end in range(len(tokens) - 1, _MATCHED_TOKENS - 1, -1) if count > 0 else ():
        if tokens[end - _MATCHED_TOKENS : end] == tokens[-_MATCHED_TOKENS:]:
            return tokens[end : end + count]
    return []


class CTranslate2Runtime(LlmRuntime):
    """Runs on CUDA, and ready CTranslate2 models. It reads the whole prompt for each request."""

    capacity = _CT2_CONTEXT
    has_own_thread = True

    def __init__(self, folder: Path, chat: ChatFormat, threads: int, device: str) -> None:
        import ctranslate2

        self._generator = ctranslate2.Generator(
            str(folder), device, compute_type="auto", intra_threads=threads
        )
        self.device = self._generator.device
        self._chat = chat

    def generate(self, prompt: list[int], max_tokens: int, cancel: CancelToken) -> Generator[int]:
        tokens = [self._chat.tokenizer.id_to_token(token) for token in prompt]
        steps = self._generator.generate_tokens(tokens, max_length=max_tokens, end_token=self._chat.end_ids)
        try:
            yield from (step.token_id for step in steps if step.token_id not in self._chat.end_ids)
        finally:
            steps.close()


class LocalLlm(LlmProvider):
    def __init__(
        self,
        runtime: LlmRuntime,
        chat: ChatFormat,
        settings: RealLlmSettings,
        max_sentences: int,
        scheduler: ModelScheduler,
        tools: Sequence[ToolSpec] = (),
    ) -> None:
        self.device = runtime.device
        self._runtime = runtime
        self._chat = chat
        self._settings, self._max_sentences = settings, max_sentences
        self._scheduler = scheduler
        self._idle = [runtime]
        # Those that a call's requests will offer, which are part of what is read ahead.
        self._tools = tools

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[Self]:
        """Gives a call its own prompt cache.

        Calls that shared a prompt cache would each read their whole prompt again for every token.
        """
        own = copy.copy(self)
        own._runtime = self._idle.pop() if self._idle else self._runtime.with_new_cache()
        try:
            yield own
        finally:
            self._idle.append(own._runtime)

    async def warm_up(self) -> None:
        messages = [
            Message(role="system", content=self._settings.system_prompt),
            Message(role="user", content="Hi"),
        ]
        async for _ in self.respond(messages, Request("", max_tokens=2, tools=self._tools)):
            pass

    async def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[ReplyItem]:
        max_tokens = min(request.max_tokens or self._settings.max_tokens, self._runtime.capacity // 2)
        max_sentences = 0 if request.max_tokens else self._max_sentences
        limit = max_tokens + (CALL_TOKENS if request.tools else 0)
        prompt = self._chat.prompt(as_text(messages, request.tools), self._runtime.capacity - limit)
        if request.must_call:
            prompt += self._chat.tokenizer.encode(OPEN, add_special_tokens=False).ids
        # Known now, so that a reply that is cancelled still has it.
        yield TokenUsage(len(prompt), None)
        cancel, chunker, count, sentences = CancelToken(), Chunker(0), 0, 0
        ids = self._runtime.generate(prompt, limit, cancel)
        reader = CallReader(opened=request.must_call)
        try:
            async with aclosing(
                self._scheduler.stream(self._chat.texts(ids), Priority.TOKEN, cancel)
            ) as texts:
                async for written in texts:
                    text = reader.feed(written) if request.tools else written
                    # A small model rambles on whatever the prompt says.
                    sentences += len(chunker.feed(text))
                    enough = 0 < max_sentences <= sentences
                    if enough and text[:1].isspace():
                        break
                    count += 1
                    yield Token(written, reasoning=True) if reader.calling and not text else Token(text)
                    if reader.finished or (count >= max_tokens and not reader.calling):
                        break
        finally:
            if self._runtime.has_own_thread:
                self._scheduler.run_later(ids.close, Priority.SPEECH)
        for call in reader.calls():
            yield call
        yield TokenUsage(len(prompt), count)

    async def read_ahead(self, messages: Sequence[Message]) -> None:
        room = self._runtime.capacity - self._settings.max_tokens
        prompt = self._chat.prompt(as_text(messages, self._tools), room, unfinished=True)
        while await self._read_some(prompt):
            pass

    async def ending(self, messages: Sequence[Message], request: Request) -> float | None:
        """It comes from the pass that reads the prompt, so a reply to the same messages starts at once."""
        max_tokens = min(self._settings.max_tokens, self._runtime.capacity // 2)
        limit = max_tokens + (CALL_TOKENS if self._tools else 0)
        prompt = self._chat.prompt(as_text(messages, self._tools), self._runtime.capacity - limit)
        worded = self._chat.last_word(prompt)
        if worded is None:
            return None
        cancel = CancelToken()
        logits = await self._scheduler.run(
            lambda: self._runtime.last_logits(prompt, len(prompt) - worded, cancel), Priority.DECISION, cancel
        )
        if logits is None:
            return None
        after_word, after_next = (np.exp(log_softmax(row)) for row in logits[:2])
        ends, marks = self._chat.end_ids, self._chat.sentence_end_ids
        ends_after_mark = after_next[ends].sum() if prompt[worded + 1] in marks else _ENDS_AFTER_A_MARK
        return float(after_word[ends].sum() + after_word[marks].sum() * ends_after_mark)

    async def _read_some(self, prompt: list[int]) -> bool:
        cancel = CancelToken()
        try:
            return await self._scheduler.run(
                lambda: self._runtime.read(prompt, cancel), Priority.READ_AHEAD, cancel
            )
        except PreemptedError:
            return True
