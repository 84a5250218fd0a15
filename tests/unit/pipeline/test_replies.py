"""Replies that hold nothing for a caller, whatever their provider."""

import itertools

import numpy as np
import pytest

from turnscope.core.audio_format import RATE
from turnscope.core.dialogue import Token, TokenUsage
from turnscope.pipeline.providers.deadlines import operation
from turnscope.pipeline.providers.replies import checked_audio, checked_text

THOUGHT = Token("Hmm", reasoning=True)
SOUND, SILENCE = np.full(RATE, 0.1, np.float32), np.zeros(RATE, np.float32)


async def error_of(check, items, timeout_ms=60_000, **options):
    async def stream():
        for item in items:
            yield item

    with operation("llm", "x", timeout_ms) as ending:
        async for _ in check(stream(), timeout_ms, **options):
            pass
    return ending.failure.message if ending.failure else "none"


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([TokenUsage(3, 0), Token("")], "x failed: the reply was empty"),
        ([Token(" \n"), Token("...")], "x failed: the reply held only white space"),
        ([THOUGHT, Token("\n")], "x failed: the reply held only reasoning"),
        (itertools.repeat(Token("On and on. ")), "x failed: the reply was still going"),
        ([THOUGHT, Token("\n"), Token("是")], "none"),
    ],
)
async def test_a_reply_needs_a_word_and_an_end(items, cause):
    assert (await error_of(checked_text, items)).startswith(cause)


@pytest.mark.parametrize(("token", "sent"), [(THOUGHT, "only reasoning"), (Token(""), "no output")])
async def test_tokens_that_cannot_be_spoken_do_not_put_off_the_deadline(token, sent):
    error = await error_of(checked_text, itertools.repeat(token), timeout_ms=50)
    assert (error.startswith("x timed out"), sent in error) == (True, True)


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        ([], "no audio"),
        ([SILENCE], "only silence"),
        (itertools.repeat(SILENCE), "over 5 s of silence"),
        (itertools.chain([SOUND], itertools.repeat(SILENCE)), "over 5 s of silence"),
        ([np.concatenate([SOUND, *[SILENCE] * 60])], "over 5 s of silence"),
        ([*[SILENCE] * 4, SOUND, *[SILENCE] * 4, SOUND], "none"),
        ([SOUND[:10]] * 100, "none"),
    ],
)
async def test_speech_needs_a_sound_and_may_pause_but_not_for_good(blocks, cause):
    assert (await error_of(checked_audio, blocks)).endswith(cause)


async def test_a_later_piece_may_be_one_that_the_voice_cannot_say():
    assert await error_of(checked_audio, [], must_sound=False) == "none"


def test_an_exception_that_no_provider_meant_is_ours():
    with operation("llm", "llm", 1) as ending:
        raise KeyError("choices")
    assert (ending.failure.party, ending.failure.kind) == ("turnscope", "exception")
    assert ending.failure.message.startswith(
        "Turnscope itself failed in llm: KeyError: 'choices' (test_replies.py, line"
    )
