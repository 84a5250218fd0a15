"""Fallbacks, fillers, greetings, a bad network and cost, on simulated services."""

import pytest

from tests.support.running import HESITATION, QUESTION, agent_sounds, barge_in, lines_of, play, spans_in
from tests.support.servers import stream_of

pytestmark = pytest.mark.usefixtures("no_leaks")


@pytest.mark.parametrize("mode", ["refuse", "hang", "break"])
@pytest.mark.parametrize("service", ["stt", "llm", "tts"])
async def test_a_failure_with_no_fallback_is_a_failed_turn(tmp_path, service, mode):
    failing = [f"{service}.{one}" for one in ("failure_rate=1", f"failure_mode={mode}", "timeout_ms=400")]
    run = await play(tmp_path, [QUESTION], failing)
    assert (run.records[0].outcome, run.records[0].error.split()[0], run.summary.latency_ms.n) == (
        "failed",
        service,
        0,
    )


@pytest.mark.parametrize("service", ["stt", "llm", "tts"])
async def test_the_failed_attempt_counts_in_its_stage_but_not_in_the_fallbacks_own_time(tmp_path, service):
    keys = (
        "failure_rate=1",
        "failure_mode=hang",
        "timeout_ms=600",
        "fallback.provider=sim",
        "fallback.latency_ms=100",
    )
    overrides = [
        *(f"{service}.{one}" for one in keys),
        *(["llm.fallback.reply=Fine."] if service == "llm" else []),
    ]
    (record,) = (await play(tmp_path, [QUESTION], overrides)).records
    own_ms = next(iter(record.services[service].values()))
    assert (own_ms, record.stages[service]) == (100, 600 + 100)
    assert [(one.status, one.fallback) for one in record.operations if one.service == service] == [
        ("failed", False),
        ("ok", True),
    ]
    assert len({span["spanId"] for span in spans_in(tmp_path)}) == len(spans_in(tmp_path))


async def test_half_a_sentence_from_a_broken_llm_is_not_spoken(tmp_path):
    broken = ["llm.failure_rate=1", "llm.failure_mode=break", "llm.reply=One. Two three four five six"]
    (record,) = (
        await play(tmp_path, [QUESTION], [*broken, "llm.fallback.provider=sim", "llm.fallback.reply=Again."])
    ).records
    assert (record.outcome, record.heard_text) == ("answered", "One. Again.")


async def test_a_filler_sounds_first_and_is_kept_apart_from_the_answer(tmp_path, chat_server):

    chat_server.scripts = [stream_of("Fine.", first_ms=2500), stream_of("Fine.", first_ms=10)]
    run = await play(
        tmp_path, [QUESTION] * 2, [*chat_server.settings, "filler.after_ms=1300", "filler.text=Hold on."]
    )
    slow, quick = run.records
    starts = [start for start, _ in agent_sounds(tmp_path / "call.wav")]
    assert [slow.latency_ms, slow.answer_ms] == pytest.approx(
        [ms - slow.speech_end_ms for ms in starts[:2]], abs=5
    )
    assert (slow.filler.text, slow.heard_text, slow.underrun_ms) == ("Hold on.", "Fine.", 0)
    assert sum(slow.stages.values()) == pytest.approx(slow.answer_ms, abs=0.1)
    assert (quick.filler, quick.answer_ms) == (None, quick.latency_ms)
    assert "Hold" not in str(chat_server.exchanges[1].body)
    assert "filler" in [span["name"] for span in spans_in(tmp_path)]


async def test_the_greeting_is_ready_before_the_call_and_is_no_reply(tmp_path, chat_server):
    overrides = [*chat_server.settings, "greeting.text=Hello, this is Sam.", "tts.latency_ms=1500"]
    (record,) = (await play(tmp_path, [QUESTION], overrides)).records
    assert (record.greeting.start_ms, record.greeting.end_ms) == agent_sounds(tmp_path / "call.wav")[0]
    greeting = [line["kind"] for line in lines_of(tmp_path / "marks.jsonl") if line.get("attempt") == 1]
    assert greeting == ["sound_start", "audible", "sound_end", "done"]
    assert (record.early_replies, record.speech_start_ms > record.greeting.end_ms) == (0, True)
    assert "Hello, this is Sam." in chat_server.exchanges[0].body["messages"][0]["content"]
    assert "greeting" in [span["name"] for span in spans_in(tmp_path)]


@pytest.mark.parametrize("codec", ["g711", "opus"])
async def test_on_a_bad_line_the_figures_still_match_the_recording(tmp_path, codec):
    line = [
        "line.delay_ms=100",
        "line.jitter_ms=10",
        "line.loss=0.2",
        f"line.codec={codec}",
        "line.snr_db=35",
    ]
    run = await play(
        tmp_path,
        [QUESTION, barge_in(700)],
        [*line, "llm.reply=This goes on for some two seconds.", "vad.provider=silero", "vad.stop_ms=400"],
    )
    first, second = run.records
    assert agent_sounds(tmp_path / "call.wav", gap_ms=500)[-2:] == [
        (one.first_audio_ms, one.last_audio_ms) for one in run.records
    ]
    assert (second.stages["playout"] >= 255, second.stages["other"]) == (True, 0)
    assert (first.barge_in.stages["line"], "line" in first.simulated) == (130, True)


async def test_usage_is_priced_and_dropped_guesses_are_shown(tmp_path):
    prices = [
        "stt.price_per_minute=6",
        "llm.price_per_million_input=1000",
        "llm.price_per_million_output=2000",
        "tts.price_per_million_characters=100",
    ]
    guessing = ["turn.speculate=true", "turn.silence_ms=1200", "vad.provider=silero"]

    run = await play(tmp_path, [HESITATION], [*prices, *guessing])
    usage = run.records[0].usage
    rates = {
        "stt.audio_s": 0.1,
        "llm.input_tokens": 0.001,
        "llm.output_tokens": 0.002,
        "tts.characters": 0.0001,
    }
    assert usage.cost == pytest.approx(sum(usage.amounts[name] * rate for name, rate in rates.items()))
    assert usage.wasted_cost == pytest.approx(sum(usage.wasted[name] * rate for name, rate in rates.items()))
    assert usage.amounts["tts.characters"] - usage.wasted["tts.characters"] == len("Fine.")
    assert run.summary.cost_per_minute == pytest.approx(usage.cost / run.records[0].last_audio_ms * 60_000)


async def test_an_unstreamed_cascade_waits_for_the_whole_reply(tmp_path):
    (record,) = (
        await play(
            tmp_path, [QUESTION], ["tts.whole_reply=true", "llm.reply=A. B. C. D.", "llm.tokens_per_s=10"]
        )
    ).records
    assert record.stages["chunk"] == 300
