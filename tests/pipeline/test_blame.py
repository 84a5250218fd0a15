"""Services that give nothing to say, stuck models and faults of our own, in the real pipeline."""

import asyncio
import threading
from contextlib import closing

import numpy as np
import pytest

from tests.support.running import QUESTION, play
from turnscope.core.dialogue import Token
from turnscope.judging.verdict import call_failure
from turnscope.pipeline.mark_observer import MarkObserver
from turnscope.pipeline.model_scheduler import CancelToken, ModelScheduler, Priority
from turnscope.pipeline.processors.tts import TtsProcessor
from turnscope.pipeline.providers.interfaces import LlmProvider, TtsProvider
from turnscope.pipeline.turns.machine import TurnMachine

pytestmark = pytest.mark.usefixtures("no_leaks")
LLM_FALLBACK = ["llm.fallback.provider=sim", "llm.fallback.reply=Again.", "llm.timeout_ms=400"]


class Blank(LlmProvider):
    async def respond(self, messages, request):
        yield Token(" ")


class Pondering(LlmProvider):
    async def respond(self, messages, request):
        while True:
            await asyncio.sleep(0.02)
            yield Token("hmm", reasoning=True)


class Buggy(LlmProvider):
    async def respond(self, messages, request):
        yield Token({}["text"])


class Mute(TtsProvider):
    async def speak(self, text, request):
        for _ in range(3600):
            yield np.zeros(16_000, np.float32)


class Doubting(LlmProvider):
    async def respond(self, messages, request):
        request.doubts.append("The connection was stale.")
        yield Token("Fine \ud83d.")


@pytest.mark.parametrize(("llm", "green"), [(Blank(), True), (Pondering(), True), (Buggy(), False)])
async def test_the_fallback_answers_for_an_llm_with_nothing_to_say(tmp_path, llm, green):
    run = await play(tmp_path, [QUESTION], LLM_FALLBACK, llm=llm)
    (record,) = run.records
    assert (record.outcome, record.heard_text, len(record.fallbacks)) == ("answered", "Again.", 1)
    assert (call_failure(run.manifest, run.records) is None) == green


async def test_an_hour_of_silence_fails_the_voice(tmp_path):
    (record,) = (await play(tmp_path, [QUESTION], tts=Mute())).records
    assert (record.outcome, record.blame, "silence" in record.error) == ("failed", "tts", True)


async def test_a_providers_doubt_and_broken_text_reach_the_record(tmp_path):
    (record,) = (await play(tmp_path, [QUESTION], llm=Doubting())).records
    assert ("The connection was stale." in record.doubts, record.reply) == (True, "Fine \ufffd.")


@pytest.mark.parametrize(
    ("owner", "method"),
    [(TurnMachine, "_take_words"), (TtsProcessor, "_speak_piece"), (MarkObserver, "_on_token")],
    ids=["handling a frame", "in spawned work", "in the observer"],
)
async def test_an_exception_of_ours_ends_the_call_as_our_own_failure(tmp_path, monkeypatch, owner, method):
    monkeypatch.setattr(owner, method, lambda *_: 1 / 0)
    run = await play(tmp_path, [QUESTION, QUESTION])
    assert "Turnscope itself failed: ZeroDivisionError" in call_failure(run.manifest, run.records)
    assert {record.blame for record in run.records} <= {"turnscope"}


async def test_a_pipeline_that_dies_while_starting_is_not_waited_for(tmp_path, monkeypatch):
    async def die(*_):
        raise RuntimeError("no start")

    monkeypatch.setattr("turnscope.pipeline.call.WorkerRunner.run", die)
    assert (
        "Turnscope itself failed: RuntimeError: no start" in (await play(tmp_path, [QUESTION])).manifest.error
    )


async def test_a_deadline_leaves_a_stuck_model_behind():
    freed, began = threading.Event(), threading.Event()
    with closing(ModelScheduler()) as scheduler:
        step = asyncio.create_task(
            scheduler.run(lambda: began.set() or freed.wait(), Priority.TOKEN, CancelToken())
        )
        await asyncio.to_thread(began.wait)
        step.cancel()
        await asyncio.wait([step], timeout=60)
        freed.set()
        assert step.cancelled()
        assert await scheduler.run(lambda: "next", Priority.TOKEN) == "next"
