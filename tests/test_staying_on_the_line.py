"""Fallbacks, fillers, greetings, line conditions and cost, on simulated services."""

import numpy as np
import pytest
import soundfile

from tests.support.running import HESITATION, QUESTION, ROOT, agent_sounds, barge_in, cli, play, spans_in
from tests.support.servers import stream_of
from turnscope.audio_fixtures.audio import read_mono
from turnscope.caller.network_simulation import Channel, Noise
from turnscope.caller.settings import LineSettings
from turnscope.config.loading import load_settings
from turnscope.core.audio_format import to_pcm
from turnscope.pipeline.playout import Playout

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
    overrides = [*(f"{service}.{one}" for one in keys), *["llm.fallback.reply=Fine."] * (service == "llm")]
    (record,) = (await play(tmp_path, [QUESTION], overrides)).records
    own_ms = next(iter(record.services[service].values()))
    assert 100 <= own_ms <= record.stages[service] - 600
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
    assert sum(slow.stages.values()) == pytest.approx(slow.latency_ms, abs=0.1)
    assert (quick.filler, quick.answer_ms) == (None, quick.latency_ms)
    assert "Hold" not in str(chat_server.exchanges[1].body)
    assert "filler" in [span["name"] for span in spans_in(tmp_path)]


async def test_a_filler_is_cross_faded_into_the_answer():
    playout = Playout()
    playout.open(1, None)
    playout.update(1, released=True)
    playout.fill(1, "Well", np.full(16_000, 8000, np.int16).tobytes())
    before = [playout.pull(at_ms) for at_ms in range(0, 100, 5)]
    playout.begin_piece(1, "Yes.")
    for _ in range(10):
        playout.add(1, np.full(200, -8000, np.int16).tobytes())
    heard = np.concatenate([*before, *(playout.pull(at_ms) for at_ms in range(100, 200, 5))]).astype(int)
    assert (heard[1599], heard[1600 + 640], np.abs(np.diff(heard)).max() < 50) == (8000, -8000, True)
    assert [(mark.kind, mark.at_ms) for mark in playout.take_marks()][1:] == [
        ("filler", 0),
        ("audible", 0),
        ("answer", 100),
    ]


async def test_the_greeting_is_ready_before_the_call_and_is_no_reply(tmp_path, chat_server):
    overrides = [*chat_server.settings, "greeting.text=Hello, this is Sam.", "tts.latency_ms=1500"]
    (record,) = (await play(tmp_path, [QUESTION], overrides)).records
    assert (record.greeting.start_ms, record.greeting.end_ms) == agent_sounds(tmp_path / "call.wav")[0]
    assert record.greeting.start_ms < 1500
    assert (record.early_replies, record.speech_start_ms > record.greeting.end_ms) == (0, True)
    assert "Hello, this is Sam." in chat_server.exchanges[0].body["messages"][0]["content"]
    assert "greeting" in [span["name"] for span in spans_in(tmp_path)]


def through(line, pcm, seed=0):
    channel = Channel(LineSettings(**line), seed, "up")
    return np.concatenate(
        [channel.process(pcm[at : at + 80]) for at in range(0, len(pcm) - 80, 80)]
    ), channel.delay_ms


@pytest.mark.parametrize(
    ("codec", "asked_ms", "delay_ms"), [("none", 40, 40), ("g711", 0, 5), ("opus", 0, 25), ("opus", 60, 60)]
)
async def test_a_codec_delays_by_just_what_it_says(codec, asked_ms, delay_ms):
    speech = to_pcm(read_mono(QUESTION.audio, 16_000))
    heard, said_ms = through({"codec": codec, "delay_ms": asked_ms}, speech)
    match = np.fft.irfft(np.fft.rfft(heard, 2**17) * np.fft.rfft(speech, 2**17).conj())
    assert (said_ms, match.argmax() / 16) == (delay_ms, pytest.approx(delay_ms, abs=0.3))
    assert np.array_equal(heard[delay_ms * 16 :], speech[: len(heard) - delay_ms * 16]) == (codec == "none")


@pytest.mark.parametrize(
    ("line", "share"),
    [({"loss": 0.2}, 0.2), ({"jitter_ms": 20, "buffer_ms": 20}, 0.317), ({"jitter_ms": 20}, 0.003)],
)
async def test_loss_is_seeded_and_as_frequent_as_was_set(line, share):
    steady = np.full(320 * 3000, 1000, np.int16)
    heard = through(line, steady)[0]
    assert np.mean(heard == 0) == pytest.approx(share, abs=0.02)
    assert (
        np.array_equal(heard, through(line, steady)[0]),
        np.array_equal(heard, through(line, steady, 1)[0]),
    ) == (True, False)


@pytest.mark.parametrize("noise", ["pink", "white", "file"])
async def test_noise_is_at_the_stated_level(tmp_path, noise):
    soundfile.write(path := tmp_path / "hum.wav", np.sin(np.arange(44_100) / 9) * 0.9, 44_100)
    source = Noise(LineSettings(snr_db=20, noise=str(path) if noise == "file" else noise), 0.1, 0)
    assert source.under(np.zeros(160_000, np.float32)).std() == pytest.approx(0.01, rel=0.03)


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


@pytest.mark.parametrize("name", ["500ms", "800ms", "unstreamed"])
async def test_the_example_settings_are_simulated(name):
    assert load_settings("sim", ROOT / f"examples/simulated-{name}.toml").simulated == [
        "stt",
        "llm",
        "tts",
        "playout",
    ]


async def test_an_unstreamed_cascade_waits_for_the_whole_reply(tmp_path):
    (record,) = (
        await play(
            tmp_path, [QUESTION], ["tts.whole_reply=true", "llm.reply=A. B. C. D.", "llm.tokens_per_s=10"]
        )
    ).records
    assert record.stages["chunk"] >= 295


async def test_config_prints_a_commented_file_that_reads_back_the_same(tmp_path):
    overrides = [
        'llm.system_prompt=Say "hé"\n\\',
        "llm.fallback.provider=sim",
        "llm.parameters.a.b=[1, 2.5]",
        "budget.latency.p95=800",
    ]
    printed = cli(
        "config", "--preset", "fast", *(part for one in overrides for part in ("--set", one))
    ).stdout
    (tmp_path / "settings.toml").write_text(printed)
    assert (
        load_settings("sim", tmp_path / "settings.toml").model_dump()
        == load_settings("fast", None, overrides).model_dump()
    )
    assert "# The silence that ends a turn" in printed and "# None" not in printed
    assert "hush" not in cli("config", "--set", "llm.base_url=http://me:hush@localhost/v1?key=hush").stdout
