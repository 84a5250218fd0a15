"""What a trace says of each stage's cause."""

import json

import pytest

from tests.support.marks import marks_of, records
from tests.support.running import QUESTION, play, simulated_tool
from tests.support.runs import run_of
from turnscope.instrumentation.marks.kinds import AppWork
from turnscope.instrumentation.records.turn_record import Speculation, TurnTimer
from turnscope.instrumentation.telemetry.spans import from_otlp, to_otlp


def causes(run):
    (trace,) = run.traces()
    stages = [span for span in trace.spans if "turnscope.stage" in span.attributes]
    assert all(span.attributes["turnscope.waits_for"] for span in stages)
    return {span.name: span.attributes.get("turnscope.cause") for span in stages}


async def test_each_stage_names_its_setting_its_service_or_its_tool(tmp_path, vendors):
    vendors.reply = "Fine."
    llm = ["llm.provider=openai", f"llm.base_url={vendors.url}/v1", "llm.model=first"]
    turn = ["turn.speculate=false", "turn.provider=silence", "turn.silence_ms=600", "vad.stop_ms=220"]
    run = await play(tmp_path, [QUESTION], [*llm, *turn, "line.delay_ms=40", *simulated_tool("look", 300)])
    assert causes(run) == {
        "vad": "vad.stop_ms=220",
        "stt": "sim",
        "turn": "turn.silence_ms=600",
        "llm": "first",
        "tool": "look",
        "chunk": "first",
        "tts": "sim",
        "silence": "sim",
        "playout": "line.delay_ms=40",
        "other": None,
    }
    # What `turnscope jaeger` reads from the folder is what `export` builds.
    assert [from_otlp(json.loads((tmp_path / "spans.jsonl").read_text()))] == list(run.traces())


async def test_a_guess_ends_the_vads_stage_at_the_hint(tmp_path):
    run = await play(tmp_path, [QUESTION], ["turn.speculate=true", "turn.hint_ms=40", "vad.stop_ms=600"])
    assert (causes(run)["vad"], run.records[0].stages["vad"] < 600) == ("turn.hint_ms=40", True)


def test_the_timer_is_not_blamed_for_a_stretch_before_a_guess_went_to_the_llm():
    (record,) = records(*marks_of({"turn": 40}))
    timed = record.model_copy(
        update={"turn_timer": TurnTimer(name="turn.silence_ms", ms=600), "decided_ms": 6600}
    )
    guess = Speculation(hit=True, saved_ms=200, discarded=0, wasted_ms=0)
    assert causes(run_of([timed]))["turn"] == "turn.silence_ms=600"
    assert causes(run_of([timed.model_copy(update={"speculation": guess})]))["turn"] is None


async def test_a_fallback_is_named_after_the_service_that_failed(tmp_path, vendors):
    fallback = ["provider=openai", f"base_url={vendors.url}/v1", "model=second"]
    failing = ["llm.failure_rate=1", "llm.failure_mode=hang", "llm.timeout_ms=600"]
    run = await play(tmp_path, [QUESTION], [*failing, *(f"llm.fallback.{one}" for one in fallback)])
    assert causes(run)["llm"] == "sim, second"


GUESSING = {"vad": {"stop_ms": 200}, "turn": {"speculate": True, "hint_ms": 30}}


@pytest.mark.parametrize(
    ("subject", "settings", "cause"),
    [
        ("own_agent", GUESSING | {"stt": {"provider": "deepgram"}}, "vad.stop_ms=200"),
        ("watched_bot", {"bot": {"VADParams.stop_secs": 0.2}}, "VADParams.stop_secs=0.2"),
        ("called_bot", {"bot": {"min_silence_duration": 0.55}}, "min_silence_duration=0.55"),
        ("deployed_agent", GUESSING, None),
    ],
)
def test_the_vads_setting_is_the_measured_agents_own(subject, settings, cause):
    assert causes(run_of(records(*marks_of({})), subject=subject, settings=settings))["vad"] == cause


def test_the_bots_own_code_is_named_and_the_root_names_the_slowest_stage():
    hook = AppWork(at_ms=6360, until_ms=6860, cause="hook", name="on_user_turn_completed")
    run = run_of(records(*marks_of({"turn": 500}), hook))
    assert causes(run)["app"] == "hook on_user_turn_completed"
    assert next(run.traces()).spans[0].attributes["turnscope.slowest_stage"] == "app"


def test_only_operations_have_gen_ai_keys_and_no_span_shares_the_roots_name():
    run = run_of(records(*marks_of({}, None)), settings={"llm": {"provider": "openai", "model": "m"}})
    for trace in run.traces():
        of_models = [
            span for span in trace.spans if any(key.startswith("gen_ai.") for key in span.attributes)
        ]
        assert [(span.name, "gen_ai.conversation.id" in span.attributes) for span in of_models] == [
            ("chat m", True)
        ]
        assert all("turnscope.conversation_id" in span.attributes for span in trace.spans)
        assert [span.name for span in trace.spans].count(trace.spans[0].name) == 1
        assert from_otlp(json.loads(json.dumps(to_otlp(trace)))) == trace
