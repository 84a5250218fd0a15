"""The real pipeline on simulated services. Figures are exact, on the virtual clock."""

import asyncio
import time

import numpy as np
import pytest
import soundfile

from tests.support.running import (
    BACKCHANNEL,
    HESITATION,
    QUESTION,
    agent_sounds,
    barge_in,
    play,
    play_in_real_time,
    position_of,
)
from tests.support.servers import stream_of
from turnscope.audio_fixtures.scenario import Entry
from turnscope.instrumentation.marks.kinds import Resume, SpeechStart, SttEnd
from turnscope.instrumentation.records.ledger import rebuild
from turnscope.instrumentation.records.turn_record import failure_summary
from turnscope.instrumentation.telemetry.spans import to_otlp
from turnscope.pipeline.model_scheduler import CancelToken, ModelScheduler, Priority
from turnscope.pipeline.providers.interfaces import SttProvider, Transcript, TtsProvider
from turnscope.results.reader import read_marks

pytestmark = pytest.mark.usefixtures("no_leaks")

THREE_SENTENCES = "The first one is here. The second one is next. The third is never reached."
SILERO = ["vad.provider=silero", "vad.start_ms=60"]


class Says(SttProvider):
    def __init__(self, text_for):
        self.text_for, self.audio = text_for, []

    async def transcribe(self, audio, request, draft="", final=True):
        self.audio.append(audio)
        return Transcript(self.text_for(len(audio) / 16000))


def contents(exchange):
    return [message["content"] for message in exchange.body["messages"][1:]]


@pytest.mark.parametrize("service", ["stt", "llm", "tts"])
async def test_100_ms_more_in_one_service_moves_only_its_stage_and_the_wait(tmp_path, service):
    delays = {"stt": 30, "llm": 50, "tts": 20}
    (before,) = (await play(tmp_path / "a", [QUESTION])).records
    slower = [f"{service}.latency_ms={delays[service] + 100}"]
    (after,) = (await play(tmp_path / "b", [QUESTION], slower)).records
    assert {name: before.stages[name] for name in delays} == delays
    assert after.stages == before.stages | {service: delays[service] + 100}
    assert after.answer_ms == before.answer_ms + 100


@pytest.mark.parametrize("play", [play, play_in_real_time])
async def test_every_figure_matches_the_recording(tmp_path, play):
    overrides = [f"llm.reply={THREE_SENTENCES[:46]}", "tts.leading_silence_ms=150", "output.delay_ms=200"]
    run = await play(tmp_path, [QUESTION, barge_in(500)], overrides)
    first, second = run.records
    sounds = agent_sounds(tmp_path / "call.wav")
    assert len(sounds) == 2
    for record, (start_ms, end_ms) in zip(run.records, sounds, strict=True):
        clip_ms = position_of(QUESTION.audio, tmp_path / "call.wav", record.speech_start_ms)
        assert record.speech_start_ms == pytest.approx(clip_ms + QUESTION.speech[0] * 1000, abs=0.1)
        assert record.latency_ms == pytest.approx(start_ms - clip_ms - QUESTION.speech[1] * 1000, abs=0.1)
        assert record.last_audio_ms == end_ms
        assert sum(record.stages.values()) == pytest.approx(record.latency_ms, abs=0.05)
        assert (record.stages["silence"], record.stages["other"]) == (150, 0)
        assert record.stages["playout"] >= 200
    assert (first.outcome, second.outcome) == ("interrupted", "answered")
    assert second.speech_start_ms == first.first_audio_ms + 500
    assert first.barge_in.stop_ms == sounds[0][1] - second.speech_start_ms
    assert first.barge_in.stages["drain"] >= 200
    assert rebuild(read_marks(tmp_path), run.manifest.simulated, run.manifest.settings) == run.records


async def test_replay_is_padded_with_noise_and_each_repeat_starts_afresh(tmp_path, chat_server):
    run = await play(tmp_path, [QUESTION, QUESTION], chat_server.settings, repeat=2)
    assert [len(contents(exchange)) for exchange in chat_server.exchanges] == [1, 3, 1, 3]
    for name in ("stt.final_ms", "llm.ttft_ms", "tts.ttfb_ms"):
        assert run.summary.services[name].n == 4
    caller = soundfile.read(tmp_path / "call.wav")[0][:, 0]
    assert caller[: len(caller) // 320 * 320].reshape(-1, 320).std(axis=1).min() > 0.0005


async def test_barge_in_cancels_the_llm_and_keeps_only_what_was_heard(tmp_path, chat_server):
    chat_server.scripts = [[*stream_of(THREE_SENTENCES)[:-2], (60_000, ": never\n\n")], stream_of("Fine.")]
    run = await play(tmp_path, [QUESTION, barge_in(1700)], chat_server.settings)
    first = run.records[0]
    assert first.heard_text.startswith("The first one is here.")
    assert "third" not in first.heard_text
    assert contents(chat_server.exchanges[1])[1] == first.heard_text
    assert chat_server.exchanges[0].dropped
    assert first.barge_in.llm_cancel_ms >= 0


async def test_barge_in_stops_the_tts_thread_and_its_audio_never_plays(tmp_path):
    scheduler, stopped = ModelScheduler(), []

    class Tones(TtsProvider):
        """The first reply is 440 Hz and goes on being made for 300 ms after it is cancelled."""

        def speak(self, text, request):
            stop = CancelToken()
            tone = np.sin(np.arange(16000) * 2 * np.pi * (880 if stopped else 440) / 16000) / 4

            def blocks():
                yield tone.astype(np.float32)
                if not stopped:
                    while not stop.is_set:
                        time.sleep(0.005)
                    time.sleep(0.3)
                    stopped.append(True)
                    yield tone.astype(np.float32)

            return scheduler.stream(blocks(), Priority.SPEECH, stop)

    run = await play(tmp_path, [QUESTION, barge_in(300)], tts=Tones())
    scheduler.close()
    barge = run.records[0].barge_in
    assert barge.tts_cancel_ms >= 300
    after = soundfile.read(tmp_path / "call.wav", start=round(barge.onset_ms + barge.stop_ms) * 16)[0][:, 1]
    level = {hz: abs(after @ np.exp(2j * np.pi * hz * np.arange(len(after)) / 16000)) for hz in (440, 880)}
    assert level[440] < level[880] / 1000


async def test_answering_a_pause_is_an_early_reply_and_one_turn(tmp_path):
    (record,) = (await play(tmp_path, [HESITATION], [f"llm.reply={THREE_SENTENCES[:22]}"])).records
    assert (record.outcome, record.early_replies, record.barge_in) == ("answered", 1, None)
    assert len(record.merged_request_ids) == 1
    assert record.first_audio_ms == agent_sounds(tmp_path / "call.wav")[1][0]


async def test_an_early_reply_is_forgotten_and_the_halves_are_joined(tmp_path, chat_server):
    chat_server.scripts = [stream_of(THREE_SENTENCES[:22])]
    halves = iter(["first half", "second half"])
    overrides = [*chat_server.settings, *SILERO, "turn.rejoin=true", "turn.silence_ms=300"]
    (record,) = (await play(tmp_path, [HESITATION], overrides, stt=Says(lambda _: next(halves)))).records
    assert record.early_replies == 1
    assert contents(chat_server.exchanges[1]) == ["first half second half"]
    assert {exchange.headers["X-Request-Id"] for exchange in chat_server.exchanges} == {record.request_id}


async def test_a_wrong_guess_never_sounds_and_leaves_no_trace_in_the_context(tmp_path, chat_server):
    overrides = [*chat_server.settings, *SILERO, "turn.speculate=true", "turn.silence_ms=1000"]
    stt = Says(lambda seconds: "all of it" if seconds > 3 else "half")
    run = await play(tmp_path, [HESITATION, QUESTION], overrides, stt=stt)
    record = run.records[0]
    assert len(agent_sounds(tmp_path / "call.wav")) == 2
    assert (record.early_replies, record.transcript, record.speculation.hit) == (0, "all of it", True)
    assert record.speculation.discarded >= 1
    assert record.speculation.saved_ms >= 50
    assert contents(chat_server.exchanges[0]) == ["half"]
    assert contents(chat_server.exchanges[-1]) == ["all of it", "Fine.", "half"]
    assert any(op.service == "llm" and op.speculative and not op.used for op in record.operations)


@pytest.mark.parametrize(("said", "result"), [("Mm-hm.", "resumed"), ("Stop.", "stopped")])
async def test_a_short_sound_pauses_the_reply_and_its_words_decide(tmp_path, said, result):
    overrides = [*SILERO, "barge_in.pause=true", f"llm.reply={THREE_SENTENCES[:46]}"]
    entries = [QUESTION, barge_in(600, BACKCHANNEL, "continue")]
    stt = Says(lambda seconds: said if seconds < 1.6 else "A question.")
    (record,) = (await play(tmp_path, entries, overrides, stt=stt)).records
    (overlap,) = record.overlaps
    assert overlap.result == result
    assert (record.heard_text == record.reply) == (result == "resumed")
    (_, paused_ms), _ = agent_sounds(tmp_path / "call.wav")
    assert overlap.onset_ms < paused_ms < overlap.end_ms


async def test_an_interruption_that_opens_like_a_backchannel_keeps_the_reply_silent(tmp_path):
    word = soundfile.read(BACKCHANNEL.audio)[0][:-2000]
    soundfile.write(path := tmp_path / "both.wav", np.r_[word, soundfile.read(QUESTION.audio)[0]], 16000)
    overrides = [*SILERO, "barge_in.pause=true", f"llm.reply={THREE_SENTENCES[:46]}"]
    stt = Says(lambda seconds: "Yes." if seconds < 1.6 else "A question.")
    entries = [QUESTION, barge_in(600, Entry(audio=path))]
    first, _ = (await play(tmp_path / "run", entries, overrides, stt=stt)).records
    assert first.outcome == "interrupted"
    assert first.last_audio_ms < first.barge_in.onset_ms + len(word) / 16
    assert Resume not in {type(mark) for mark in read_marks(tmp_path / "run")}


async def test_the_transcriber_gets_the_first_sound_even_when_the_vad_is_slow(tmp_path):
    stt = Says(lambda _: "words")
    await play(tmp_path, [QUESTION], [*SILERO, "vad.start_ms=500", "vad.sure_threshold=2"], stt=stt)
    clip = soundfile.read(QUESTION.audio)[0]
    first_sound = clip[round(QUESTION.speech[0] * 16000) :][:3200]
    match = np.correlate(stt.audio[0], first_sound, "valid")
    assert match.max() == pytest.approx(first_sound @ first_sound, rel=0.02)


async def test_slow_transcription_does_not_hold_up_the_vad(tmp_path):
    scheduler = ModelScheduler()

    class Slow(SttProvider):
        async def transcribe(self, audio, request, draft="", final=True):
            await scheduler.run(lambda: time.sleep(1.5), Priority.TRANSCRIPT, CancelToken())
            return Transcript(f"attempt {request.attempt}")

    (record,) = (await play(tmp_path, [HESITATION], SILERO, stt=Slow())).records
    scheduler.close()
    kinds = [type(mark) for mark in read_marks(tmp_path) if isinstance(mark, SpeechStart | SttEnd)]
    assert kinds == [SpeechStart, SpeechStart, SttEnd, SttEnd]
    assert (record.transcript, record.early_replies) == ("attempt 2", 0)


@pytest.mark.parametrize("service", ["stt", "llm", "tts"])
@pytest.mark.parametrize(
    ("faults", "cause"),
    [(["failure_rate=1"], "simulated failure"), (["latency_ms=9000", "timeout_ms=100"], "timed out")],
)
async def test_a_broken_service_fails_the_turn_and_the_call_goes_on(tmp_path, service, faults, cause):
    run = await play(tmp_path, [QUESTION, QUESTION], [f"{service}.{fault}" for fault in faults])
    assert [(record.outcome, record.latency_ms) for record in run.records] == [("failed", None)] * 2
    assert run.records[0].error.startswith(service)
    assert cause in run.records[0].error
    in_spans = failure_summary(service, run.records[0].error_kind)
    assert (tmp_path / "spans.jsonl").read_text().count(in_spans) == 4


async def test_an_empty_transcript_asks_no_llm(tmp_path, chat_server):
    overrides = [*chat_server.settings, "caller.patience_ms=800"]
    (record,) = (await play(tmp_path, [QUESTION], overrides, stt=Says(lambda _: ""))).records
    assert (record.outcome, record.note, chat_server.exchanges) == (
        "unanswered",
        "the transcript was empty",
        [],
    )


async def test_two_calls_in_one_process_keep_their_traces_apart(tmp_path):
    async def later():
        await asyncio.sleep(0.1)
        return await play(tmp_path / "b", [QUESTION, barge_in(100)])

    seen = set()
    for run in await asyncio.gather(play(tmp_path / "a", [QUESTION, barge_in(100)]), later()):
        for record, trace in zip(run.records, run.traces(), strict=True):
            spans = to_otlp(trace)["resourceSpans"][0]["scopeSpans"][0]["spans"]
            assert {span["traceId"] for span in spans} == {record.request_id}
            assert {span.get("parentSpanId") for span in spans} - {span["spanId"] for span in spans} == {None}
            (stt,) = [op for op in record.operations if op.service == "stt"]
            assert stt.start_ms > record.speech_start_ms
            seen.add(record.request_id)
    assert len(seen) == 4


async def test_smart_turn_gives_its_reason(tmp_path):
    # The model is real, and takes as long as the machine makes it.
    patient = ["turn.patience_ms=30000", "caller.patience_ms=60000"]
    (record,) = (await play(tmp_path, [QUESTION], ["turn.provider=smart", *patient])).records
    assert record.decision.startswith("Smart Turn heard an ending")
