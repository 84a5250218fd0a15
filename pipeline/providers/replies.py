"""Holding any provider's reply to what a caller needs: words from an LLM, and sound from TTS."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

import numpy as np

from turnscope.core.audio_format import SAMPLES_PER_MS, WINDOW, Audio, audible_windows
from turnscope.core.dialogue import ReplyItem, Token, ToolCall
from turnscope.core.failure import ServiceError
from turnscope.pipeline.providers.deadlines import NothingToSayError, with_deadline

# Far longer than any pause in speech.
MAX_SILENCE_MS = 5000
# Some 20 minutes of speech. Only a server that ignores its token cap gets this far.
MAX_REPLY_CHARACTERS = 20_000


async def checked_text(stream: AsyncGenerator[ReplyItem], timeout_ms: float) -> AsyncGenerator[ReplyItem]:
    """An LLM's reply. It fails with no word and no tool call, or if `timeout_ms` passes without either."""
    words = reasoned = False
    characters = 0
    # What has come since the last text.
    instead: str | None = None
    try:
        async with aclosing(with_deadline(stream, timeout_ms, _is_progress)) as items:
            async for item in items:
                if isinstance(item, ToolCall):
                    words, instead = True, None
                elif isinstance(item, Token) and item.reasoning:
                    reasoned, instead = True, "reasoning"
                elif isinstance(item, Token) and item.text:
                    characters += len(item.text)
                    words = words or any(map(str.isalnum, item.text))
                    instead = None if _is_progress(item) else instead or "white space"
                if characters > MAX_REPLY_CHARACTERS:
                    raise ServiceError(f"the reply was still going after {MAX_REPLY_CHARACTERS:,} characters")
                yield item
    except TimeoutError:
        if instead is None:
            raise
        raise NothingToSayError(f"it sent only {instead}") from None
    if words:
        return
    if reasoned:
        raise ServiceError("the reply held only reasoning. Raise max_tokens, or have the model reason less")
    raise ServiceError("the reply held only white space or signs" if characters else "the reply was empty")


def _is_progress(item: ReplyItem) -> bool:
    if isinstance(item, ToolCall):
        return True
    return isinstance(item, Token) and not item.reasoning and bool(item.text.strip())


async def checked_audio(
    stream: AsyncGenerator[Audio], timeout_ms: float, must_sound: bool = True
) -> AsyncGenerator[Audio]:
    """A piece of speech. It fails if it falls silent for good, or if it `must_sound` and never does."""
    loop = asyncio.get_running_loop()
    sounded, silent_ms, sounded_at = False, 0.0, loop.time()
    async with aclosing(with_deadline(stream, timeout_ms)) as blocks:
        async for audio in blocks:
            # A block shorter than a window is repeated to fill one.
            audible = audible_windows(np.resize(audio, WINDOW) if len(audio) < WINDOW else audio)
            leading_ms = (audible[0] * WINDOW if len(audible) else len(audio)) / SAMPLES_PER_MS
            waited_ms = (loop.time() - sounded_at) * 1000
            if silent_ms + leading_ms > MAX_SILENCE_MS:
                raise ServiceError(f"it sent over {MAX_SILENCE_MS // 1000} s of silence")
            if len(audible):
                sounded, silent_ms, sounded_at = True, 0.0, loop.time()
                # Silence that trails a block counts too, and is not queued once it is too long.
                end = (int(audible[-1]) + 1) * WINDOW
                if (len(audio) - end) / SAMPLES_PER_MS > MAX_SILENCE_MS:
                    yield audio[:end]
                    raise ServiceError(f"it sent over {MAX_SILENCE_MS // 1000} s of silence")
            elif waited_ms > max(timeout_ms, MAX_SILENCE_MS):
                raise NothingToSayError("it sent only silence")
            else:
                silent_ms += leading_ms
                await asyncio.sleep(0)
            yield audio
    if must_sound and not sounded:
        raise ServiceError("it sent only silence" if silent_ms else "it sent no audio")
