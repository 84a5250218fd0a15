"""Timing a chat completion."""

from contextlib import aclosing
from itertools import pairwise
from typing import Self

from turnscope.core.chunker import Chunker
from turnscope.core.dialogue import REASONING_TOKENS, Token, TokenUsage
from turnscope.core.failure import ServiceError
from turnscope.instrumentation.records.attempts import time_per_token
from turnscope.net.openai.chat import ChatClient, is_over_limit
from turnscope.net.openai.client import Carrier, bare
from turnscope.net.openai.completions import Completion
from turnscope.net.stop_reasons import TokenLimitError
from turnscope.probes.prober import ProbeAttempt, Prober
from turnscope.probes.prompts import Prompt
from turnscope.probes.targets import Target

# Chunks closer than this came together. A stream with this many tokens to each arrival was held back.
_TOGETHER_MS = 0.5
_CHUNKS_TOGETHER, _TOKENS_TOGETHER = 4, 16


class LlmProber(Prober[Prompt]):
    def __init__(self, target: Target, keep_alive: bool, carrier: Carrier = bare) -> None:
        self._client = ChatClient(target, keep_alive, carrier)
        super().__init__(target, self._client)
        # Room for reasoning is added to the default limit, once the target has shown that it reasons.
        self._may_add_room = "max_tokens" not in target.model_fields_set and not self._client.own_limit
        self._room = 0

    def learn_from(self, earlier: Self) -> None:
        self._room = earlier._room

    async def ask(self, case: Prompt, attempt: ProbeAttempt) -> None:
        target, usage, room = self.target, TokenUsage(None, None), self._room
        completion = Completion(max_tokens=target.max_tokens + room)
        tokens: list[tuple[float, Token]] = []
        stream = self._client.complete(case.for_request(), attempt.request, completion, target.stream)
        try:
            async with aclosing(stream):
                async for item in stream:
                    if isinstance(item, TokenUsage):
                        usage = item
                    else:
                        attempt.note_output()
                        tokens.append((attempt.read_ms, item))
                        attempt.figures.setdefault("ttft_ms", tokens[0][0])
        except TokenLimitError:
            if self._may_add_room and not room:
                self._room, attempt.was_trial = REASONING_TOKENS, True
            raise
        finally:
            attempt.figures["max_tokens"] = completion.max_tokens or None
        times = [ms for ms, _ in tokens]
        spoken = [(ms, one.text) for ms, one in tokens[completion.reasoning_until :] if not one.reasoning]
        text = "".join(text for _, text in spoken).strip()
        if not any(map(str.isalnum, text)):
            raise ServiceError(f"{self.server.name} replied with only signs, and nothing to say")
        if (
            self._may_add_room
            and completion.finish_reason == "length"
            and (usage.unseen_tokens or len(spoken) < len(tokens))
        ):
            self._room = REASONING_TOKENS
        count = usage.output_tokens or len(tokens)
        seen = count - usage.unseen_tokens
        arrivals = 1 + sum(later - earlier > _TOGETHER_MS for earlier, later in pairwise(times))
        buffered = len(tokens) >= arrivals * _CHUNKS_TOGETHER or seen >= arrivals * _TOKENS_TOGETHER
        attempt.figures.update(
            first_text_ms=next((ms for ms, text in spoken if any(map(str.isalnum, text))), None),
            first_sentence_ms=first_sentence_ms(spoken),
            tpot_ms=time_per_token(times[-1] - times[0], len(set(times)), seen),
            total_ms=attempt.read_ms,
            input_tokens=usage.input_tokens,
            cached_tokens=usage.cached_tokens,
            output_tokens=count if target.stream else usage.output_tokens,
            tokens_estimated=target.stream and not usage.output_tokens,
            chunks=len(tokens),
            buffered=target.stream and buffered,
            untagged_reasoning=completion.reasoning_until is not None,
            over_limit=is_over_limit(completion, usage, text),
            text=text,
        )


def first_sentence_ms(spoken: list[tuple[float, str]]) -> float | None:
    """When the token that ends the first sentence came, as the pipeline cuts sentences."""
    chunker = Chunker(0)
    sentence = next((pieces for _, text in spoken if (pieces := chunker.feed(text))), None) or chunker.flush()
    missing = len(sentence[0].rstrip()) if sentence else 0
    for ms, text in spoken if sentence else []:
        if (missing := missing - len(text)) <= 0:
            return ms
    return None
