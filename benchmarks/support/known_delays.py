"""Imported by a benchmark's bot: each request through OpenAI's client takes a random time, which is noted.

The time runs around the whole call, so the client's own work, such as parsing a stream, is inside it.
"""

import asyncio
import functools
import random
import time
from pathlib import Path

from openai import AsyncStream
from openai.resources.audio import AsyncSpeech, AsyncTranscriptions
from openai.resources.chat import AsyncCompletions

_random = random.Random(0)


async def _replay(chunks: list):
    for chunk in chunks:
        yield chunk


def _hold(resource: type, stage: str) -> None:
    create = resource.create

    @functools.wraps(create)
    async def held(*arguments, **options):
        start_s = time.time()
        response = await create(*arguments, **options)
        if isinstance(response, AsyncStream):
            response._iterator = _replay([chunk async for chunk in response])
        await asyncio.sleep(start_s + _random.uniform(0.2, 0.4) - time.time())
        with Path(__file__).with_suffix(".txt").open("a") as notes:
            print(stage, start_s * 1000, time.time() * 1000, file=notes)
        return response

    resource.create = held


_hold(AsyncTranscriptions, "stt")
_hold(AsyncCompletions, "llm")
_hold(AsyncSpeech, "tts")
