"""The waits that `--like` replays, with no real sleeping."""

from types import SimpleNamespace

import pytest

from tests.support.marks import marks_of
from turnscope.config.loading import load_settings
from turnscope.core.dialogue import Request
from turnscope.pipeline.providers import recorded, simulated


async def test_each_turn_waits_its_own_time_unless_the_user_has_set_one(monkeypatch):
    slept_ms = []

    async def sleep(seconds):
        slept_ms.append(seconds * 1000)

    for module in (recorded, simulated):
        monkeypatch.setattr(module, "asyncio", SimpleNamespace(sleep=sleep))
    marks = marks_of({"llm": 400, "tts": 600}, {"llm": 1300, "tts": 600})
    timings = recorded.RecordedTimings(marks, {}, 60, {"tts": {"latency_ms": 10}})
    matcher = recorded.AttemptMatcher(
        timings, load_settings("sim", None, ["tts.latency_ms=10"]), 0, lambda: 0
    )
    for number, sound in enumerate(timings.sounds, 1):
        matcher.caller_spoke(sound)
        for service in ("llm", "tts"):
            await matcher.wait(service, matcher.match(Request("", number), lambda _: True))
    assert slept_ms == pytest.approx([400, 10, 1300, 10], abs=2)
