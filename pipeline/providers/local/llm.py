"""A local chat model, decoded greedily so that a replay gets the same replies each time."""

import copy
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from turnscope.pipeline.chunker import Chunker
from turnscope.pipeline.model_scheduler import Lane, PreemptedError, Priority, Stop
from turnscope.pipeline.providers.interfaces import Message, Request, Responder, Token, Usage
from turnscope.pipeline.providers.local.chat_format import ChatFormat
from turnscope.pipeline.providers.local.models.runtime import (
    CachedDecoder,
    Floats,
    run_options,
    shared_length,
)
from turnscope.pipeline.service_settings import LlmSettings

# Few enough that little is lost when reading ahead is stopped, and enough to be efficient.
_TOKENS_PER_READ = 24
_CT2_CONTEXT = 2048


class Runtime(Protocol):
    capacity: int
    # Then closing its generator waits for that thread, and so must not happen on the event loop.
    has_own_thread: bool

    def generate(self, prompt: list[int], most: int, stop: Stop) -> Generator[int]: ...

    def read(self, prompt: list[int], stop: Stop) -> bool:
        """Take one step towards having `prompt` cached, and say whether there is more to do."""

    def twin(self) -> "Runtime":
        """For another conversation at the same time."""


class OnnxRuntime:
    """Keeps the last prompt's cache, and reuses as much of it as the next prompt begins with."""

    has_own_thread = False

    def __init__(self, folder: Path, chat: ChatFormat, threads: int, reuse: bool) -> None:
        self._decoder = CachedDecoder(folder / "decoder.onnx", threads)
        self._end_ids = set(chat.end_ids)
        self._reuse = reuse
        self.capacity = self._decoder.capacity

    def generate(self, prompt: list[int], most: int, stop: Stop) -> Generator[int]:
        if not self._reuse:
            self._decoder.keep(0)
        tokens = list(prompt)
        for _ in range(most):
            # Checked on every step, since another call may have used the cache in between.
            while (logits := self._step(tokens, stop, wanted=1)) is None:
                pass
            tokens.append(int(np.argmax(logits)))
            if tokens[-1] in self._end_ids:
                return
            yield tokens[-1]

    def read(self, prompt: list[int], stop: Stop) -> bool:
        if shared_length(self._decoder.tokens, prompt) == len(prompt):
            return False
        return self._step(prompt, stop, wanted=0) is None

    def twin(self) -> "OnnxRuntime":
        twin = copy.copy(self)
        twin._decoder = self._decoder.twin()
        return twin

    def _step(self, tokens: list[int], stop: Stop, wanted: int) -> Floats | None:
        """Feed the next stretch of `tokens`. Returns logits once it has reached their end."""
        cached = min(shared_length(self._decoder.tokens, tokens), len(tokens) - 1)
        self._decoder.keep(cached)
        # The first token goes alone: its huge activations would coarsen the others' 8-bit scale.
        end = min(cached + (_TOKENS_PER_READ * (1 + wanted) if cached else 1), len(tokens))
        last = end == len(tokens)
        logits = self._decoder.feed(tokens[cached:end], wanted if last else 0, run_options(stop))
        return logits if last else None


class CTranslate2Runtime:
    """For CUDA, and for ready CTranslate2 models. It reads the whole prompt on every request."""

    capacity = _CT2_CONTEXT
    has_own_thread = True

    def __init__(self, folder: Path, chat: ChatFormat, threads: int, device: str) -> None:
        import ctranslate2

        self._generator = ctranslate2.Generator(
            str(folder), device, compute_type="auto", intra_threads=threads
        )
        self._chat = chat

    def generate(self, prompt: list[int], most: int, stop: Stop) -> Generator[int]:
        tokens = [self._chat.tokenizer.id_to_token(token) for token in prompt]
        steps = self._generator.generate_tokens(tokens, max_length=most, end_token=self._chat.end_ids)
        try:
            yield from (step.token_id for step in steps if step.token_id not in self._chat.end_ids)
        finally:
            steps.close()

    def read(self, prompt: list[int], stop: Stop) -> bool:
        return False

    def twin(self) -> "CTranslate2Runtime":
        return self


class LocalResponder(Responder):
    def __init__(self, runtime: Runtime, chat: ChatFormat, settings: LlmSettings, lane: Lane) -> None:
        self._runtime = runtime
        self._chat = chat
        self._settings = settings
        self._lane = lane
        self._idle = [runtime]

    @asynccontextmanager
    async def for_call(self) -> AsyncIterator[Self]:
        """Calls that shared a prompt cache would each read their whole prompt again for every token."""
        own = copy.copy(self)
        own._runtime = self._idle.pop() if self._idle else self._runtime.twin()
        try:
            yield own
        finally:
            self._idle.append(own._runtime)

    async def warm_up(self) -> None:
        messages = [
            Message(role="system", content=self._settings.system_prompt),
            Message(role="user", content="Hi"),
        ]
        async for _ in self.respond(messages, Request("", max_tokens=2)):
            pass

    async def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[Token | Usage]:
        most = min(request.max_tokens or self._settings.max_tokens, self._runtime.capacity // 2)
        most_sentences = 0 if request.max_tokens else self._settings.max_sentences
        prompt = self._chat.prompt(messages, self._runtime.capacity - most)
        # Known now, so that a reply that is cancelled still has it.
        yield Usage(len(prompt), None)
        stop, chunker, count, sentences = Stop(), Chunker(0), 0, 0
        ids = self._runtime.generate(prompt, most, stop)
        try:
            async with aclosing(self._lane.stream(self._chat.texts(ids), Priority.TOKEN, stop)) as texts:
                async for text in texts:
                    # A small model rambles on whatever the prompt says.
                    sentences += len(chunker.feed(text))
                    enough = 0 < most_sentences <= sentences
                    if enough and text[:1].isspace():
                        break
                    count += 1
                    yield Token(text)
        finally:
            if self._runtime.has_own_thread:
                await self._lane.run(ids.close, Priority.SPEECH)
        yield Usage(len(prompt), count)

    async def read_ahead(self, messages: Sequence[Message]) -> None:
        room = self._runtime.capacity - self._settings.max_tokens
        prompt = self._chat.prompt(messages, room, unfinished=True)
        while await self._read_some(prompt):
            pass

    async def _read_some(self, prompt: list[int]) -> bool:
        stop = Stop()
        try:
            return await self._lane.run(lambda: self._runtime.read(prompt, stop), Priority.READ_AHEAD, stop)
        except PreemptedError:
            return True
