"""The waits that `--like` replays, with no real sleeping."""

import time

import pytest

from tests.support.marks import marks_of
from turnscope.calls import recorded_providers as recorded
from turnscope.config.loading import load_settings
from turnscope.core.dialogue import Request


async def test_each_turn_waits_its_own_time_unless_the_user_has_set_one(virtual_clock):
    slept_ms = []
    marks = marks_of({"llm": 400, "tts": 600}, {"llm": 1300, "tts": 600})
    timings = recorded.RecordedTimings(marks, {}, 60, {"tts": {"latency_ms": 10}})
    matcher = recorded.AttemptMatcher(
        timings, load_settings("sim", None, ["tts.latency_ms=10"]), 0, lambda: 0
    )
    for number, sound in enumerate(timings.sounds, 1):
        matcher.caller_spoke(sound)
        for service in ("llm", "tts"):
            start = time.perf_counter()
            await matcher.wait(service, matcher.match(Request("", number), lambda _: True))
            slept_ms.append((time.perf_counter() - start) * 1000)
    assert slept_ms == pytest.approx([400, 10, 1300, 10], abs=2)
