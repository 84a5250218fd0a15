"""Tool calls in whole conversations, with each kind of model."""

import asyncio
import json

import pytest

from tests.support import restaurant
from tests.support.restaurant import BOOK
from tests.support.running import (
    HESITATION,
    QUESTION,
    agent_sounds,
    barge_in,
    cli,
    play,
    simulated_tool,
    spans_in,
)
from turnscope.core.dialogue import Token, ToolCall
from turnscope.pipeline.providers.interfaces import LlmProvider

pytestmark = pytest.mark.usefixtures("no_leaks")
GREET = ["tools.greet.description=Greets.", "tools.greet.function=tests.support.restaurant.greet"]
MODELS = {
    "chat": ["llm.provider=openai", "llm.model=m"],
    "responses": ["llm.provider=openai", "llm.model=gpt-5-mini", "llm.protocol=responses"],
    "anthropic": ["llm.provider=anthropic"],
    "pipecat": ["llm.provider=pipecat.services.openai.llm.OpenAILLMService", "llm.model=m"],
    "realtime": ["realtime.provider=openai"],
}


def hosted(model, vendors):
    return [*MODELS[model], f"{MODELS[model][0].partition('.')[0]}.base_url={vendors.url}/v1"]


@pytest.fixture(autouse=True)
def bookings():
    restaurant.BOOKINGS.clear()
    return restaurant.BOOKINGS


class Booker(LlmProvider):
    """It books in each turn until it has seen a booking made."""

    def __init__(self, seconds=0.2):
        self.requests, self._arguments = [], json.dumps({"people": 4, "seconds": seconds})

    async def respond(self, messages, request):
        self.requests.append(messages)
        if any("booked" in message["content"] for message in messages):
            yield Token("Done.")
        else:
            yield ToolCall(f"call-{len(self.requests)}", "book", self._arguments)


@pytest.mark.parametrize("model", MODELS)
async def test_each_kind_of_model_makes_parallel_calls_in_rounds(tmp_path, vendors, bookings, model):
    vendors.reply, vendors.signs_calls = "Fine.", model != "pipecat"
    vendors.tool_rounds = [[("look", {}), ("greet", {"guest": {"name": "Ada"}})], [("book", {"people": 4})]]
    overrides = [*hosted(model, vendors), *simulated_tool("look", 300), *GREET, *BOOK]
    second = barge_in(200) if model == "realtime" else QUESTION
    records = (await play(tmp_path, [QUESTION, second], overrides)).records
    assert ([record.error for record in records], bookings) == ([None, None], [4, 4])
    for record in records:
        look, greet, book = record.tool_calls
        assert [one.result for one in record.tool_calls] == ["Found.", "Hello, Ada", '{"booked": 4}']
        assert greet.start_ms < look.end_ms <= book.start_ms
        assert record.stages["tool"] == pytest.approx(record.services["tool"]["total_ms"], abs=3)
        assert record.stages["tool"] >= 495
        assert sum(record.stages.values()) == pytest.approx(record.answer_ms, abs=0.1)
        assert sum(one.service in ("llm", "model") for one in record.operations) == 3
    assert "Hello, Ada" in json.dumps(vendors.messages)
    assert set(vendors.realtime_errors) <= {"response_cancel_not_active"}
    spans = spans_in(tmp_path)
    assert [span["name"] for span in spans].count("execute_tool greet") == 2
    assert "Ada" not in json.dumps(spans)


@pytest.mark.parametrize("model", ["chat", "anthropic", "realtime"])
async def test_words_before_a_call_are_a_filler(tmp_path, vendors, model):
    vendors.reply, vendors.preamble = "Fine.", "Let me look."
    (record,) = (
        await play(tmp_path, [QUESTION], [*hosted(model, vendors), *simulated_tool("look", 1500)])
    ).records
    filler, answer, *_ = agent_sounds(tmp_path / "call.wav", gap_ms=300)
    assert record.speech_end_ms + record.latency_ms == pytest.approx(filler[0], abs=10)
    assert record.speech_end_ms + record.answer_ms == pytest.approx(answer[0], abs=10)
    assert (record.filler.text, record.underrun_ms < answer[0] - filler[1]) == ("Let me look.", True)
    assert record.heard_text.startswith("Let me look. ")


async def test_the_wait_for_a_tool_after_a_filler_is_no_underrun(tmp_path):
    class Announces(LlmProvider):
        async def respond(self, messages, request):
            await asyncio.sleep(0.05)
            if messages[-1]["role"] == "tool":
                yield Token("Fine.")
            else:
                yield Token("Let me look.")
                yield ToolCall("call-1", "look", "{}")

    (record,) = (await play(tmp_path, [QUESTION], simulated_tool("look", 1500), llm=Announces())).records
    assert (record.filler.text, record.underrun_ms, record.stages["tool"]) == ("Let me look.", 0, 1500)
    # The tool and the second round of the LLM. Both sounds wait alike for the TTS.
    assert record.answer_ms - record.latency_ms == 1500 + 50


async def test_a_tools_filler_is_said_only_in_its_turns(tmp_path):
    overrides = simulated_tool("look", 1200, filler="Checking.", turns=[2])
    run = await play(tmp_path, [QUESTION, QUESTION], overrides)
    plain, called = run.records
    assert (plain.filler, plain.tool_calls, called.filler.text) == (None, [], "Checking.")
    assert called.speech_end_ms + called.answer_ms == pytest.approx(
        agent_sounds(tmp_path / "call.wav")[-1][0], abs=10
    )
    assert (run.summary.tool_turns.answer_ms.p50, called.stages["tool"]) == (called.answer_ms, 1200)
    assert (run.summary.plain_turns.answer_ms.p50, "tool" in called.simulated) == (plain.answer_ms, True)


async def test_a_guess_runs_no_tool_and_its_wait_is_the_turns(tmp_path, bookings):
    overrides = [*BOOK, "turn.speculate=true", "turn.silence_ms=1200"]
    llm = Booker()
    (record,) = (await play(tmp_path, [HESITATION], overrides, llm=llm)).records
    (call,) = record.tool_calls
    assert (record.speculation.discarded > 0, len(llm.requests) > 2, bookings) == (True, True, [4])
    assert (call.speculative, call.start_ms > record.speech_end_ms + 1000) == (False, True)
    assert record.stages["turn"] > 2 * record.stages["llm"]


async def test_a_tool_outlives_a_barge_in_and_is_not_run_twice(tmp_path, bookings):
    llm = Booker(seconds=4)
    overrides = [*BOOK, "tools.book.filler=One moment."]
    cut, later = (await play(tmp_path, [QUESTION, barge_in(100)], overrides, llm=llm)).records
    assert (cut.outcome, cut.answer_ms, later.heard_text, bookings) == ("interrupted", None, "Done.", [4])
    assert cut.tool_calls[0].end_ms == pytest.approx(later.tool_calls[0].end_ms, abs=50)
    roles = [message["role"] for message in llm.requests[1]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert "still running" in llm.requests[1][3]["content"]


async def test_a_caller_who_gives_up_on_a_tool_blames_it_and_realtime_still_gets_the_result(
    tmp_path, vendors
):
    overrides = [*hosted("realtime", vendors), *simulated_tool("look", 2500), "caller.patience_ms=2000"]
    given_up, _ = (await play(tmp_path, [QUESTION, QUESTION], overrides)).records
    assert (given_up.outcome, given_up.blame, given_up.tool_calls[0].status) == ("unanswered", "tool", "ok")
    assert vendors.sent("type", "conversation.item.create")[0]["item"]["output"] == "Found."
    assert (vendors.sent("type", "response.create"), vendors.realtime_errors) == ([], [])


@pytest.mark.parametrize(
    ("rounds", "blame", "error"),
    [
        ([[("crash", {})]], "tool", "tools.crash failed: KeyError: 'no such table'"),
        ([[("slow", {})]], "tool", "tools.slow.timeout_ms"),
        ([[("crash", {}), ("nothing", {})]], "llm", "'nothing', which is no tool"),
        ([[("crash", "{oops")]], "llm", "no JSON object"),
        ([[("crash", {"size": 1})]], "llm", "the wrong arguments"),
    ],
)
async def test_a_failure_names_the_tool_or_the_model(tmp_path, vendors, rounds, blame, error):
    vendors.reply, vendors.tool_rounds = "Sorry.", rounds
    crash = ["tools.crash.description=Fails.", "tools.crash.function=tests.support.restaurant:crash"]
    overrides = [*hosted("chat", vendors), *crash, *simulated_tool("slow", 5000, timeout_ms=50)]
    (record,) = (await play(tmp_path, [QUESTION], overrides)).records
    assert (record.outcome, record.blame, error in record.error) == ("failed", blame, True)
    assert (record.heard_text == "Sorry.", bool(record.tool_calls)) == (blame == "tool",) * 2


async def test_a_model_that_keeps_calling_gives_way_to_the_fallback_with_the_results(tmp_path, vendors):
    vendors.tool_rounds = [[("look", {})]] * 9
    limits = ["llm.max_tool_rounds=2", "llm.fallback.provider=sim", "llm.fallback.reply=Backup."]
    (record,) = (
        await play(tmp_path, [QUESTION], [*hosted("chat", vendors), *simulated_tool("look", 20), *limits])
    ).records
    assert (record.heard_text, len(record.tool_calls)) == ("Backup.", 2)
    assert "llm.max_tool_rounds" in record.fallbacks[0].cause
    assert [one.fallback for one in record.operations if one.service == "llm"] == [False] * 3 + [True]


async def test_like_makes_the_stored_calls_again_and_runs_no_function(tmp_path, vendors):
    vendors.reply, vendors.tool_rounds = "Fine.", [[("look", {})], [("book", {"people": 4, "seconds": 0.6})]]
    overrides = [*hosted("chat", vendors), *BOOK, *simulated_tool("look", 1500)]
    (old,) = (await play(tmp_path / "old", [QUESTION], overrides)).records
    # There, the function cannot even be imported.
    like = ["replay", "--like", "old", "--out", "new", "--json", "--set", "tools.look.latency_ms=100"]
    (new,) = json.loads(cli(*like, cwd=tmp_path).stdout)["turns"]
    look, book = (one for one in new["operations"] if one["service"] == "tool")
    assert (book["arguments"], book["result"]) == (old.tool_calls[1].arguments, '{"booked": 4}')
    # A stored time is played 1.5 ms short, for a real timer's overshoot.
    booked_ms = old.tool_calls[1].end_ms - old.tool_calls[1].start_ms - 1.5
    assert [one["end_ms"] - one["start_ms"] for one in (look, book)] == pytest.approx(
        [100, booked_ms], abs=0.02
    )
    assert (new["reply"], "tool" in new["simulated"]) == ("Fine.", True)
