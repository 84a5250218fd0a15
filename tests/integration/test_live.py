"""`live` through real sounddevice streams, on PulseAudio null sinks."""

import asyncio
import json
import signal
import sys
import time
from contextlib import aclosing
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from tests.support.pulse import open_room
from tests.support.running import INTERRUPTION, QUESTION, agent_sounds, cli, lines_of, play, wait_until
from turnscope.caller.excerpts import caller_entries
from turnscope.core.audio_format import window_dbfs
from turnscope.core.clock import CallClock
from turnscope.core.errors import InputError
from turnscope.pipeline.transports import devices
from turnscope.pipeline.transports.sound_card import Microphone
from turnscope.results.reader import open_run

REPLY = "llm.reply=Rome is a city that is full of history, and there is a great deal to see there."
SPOKEN = [REPLY, "tts.provider=local", "vad.provider=silero", "turn.silence_ms=700"]


@pytest.fixture
def room():
    with open_room() as room:
        yield room


async def test_speech_goes_in_a_reply_comes_out_a_barge_in_stops_it_and_it_all_replays(room, tmp_path):
    call = room.live(tmp_path / "live", "sim", SPOKEN)
    room.say(QUESTION.audio)
    call.wait_for("audible")
    time.sleep(1)
    room.say(INTERRUPTION.audio)
    call.wait_for("turn_end")
    printed, _ = call.hang_up()
    run = open_run(call.folder)
    first, second = run.records
    assert (call.process.returncode, run.manifest.status) == (0, "complete")
    assert (first.outcome, second.outcome, first.edges) == ("interrupted", "answered", "auto")
    assert "Turn 2  answered" in printed
    spoken_ms = (QUESTION.speech[1] - QUESTION.speech[0]) * 1000
    assert first.speech_end_ms - first.speech_start_ms == pytest.approx(spoken_ms, abs=100)
    assert first.barge_in.onset_ms == second.speech_start_ms
    sounds = agent_sounds(call.folder / "call.wav", gap_ms=1000)
    assert [start for start, _ in sounds] == [first.first_audio_ms, second.first_audio_ms]

    again = (await play(tmp_path / "again", caller_entries(call.folder), SPOKEN[:1] + SPOKEN[2:])).records
    assert [(record.outcome, record.edges) for record in again] == [
        ("interrupted", "auto"),
        ("answered", "auto"),
    ]
    assert again[1].speech_start_ms - again[0].first_audio_ms == pytest.approx(
        second.speech_start_ms - first.first_audio_ms, abs=0.1
    )


@pytest.mark.parametrize("echo", ["cancel", "off"])
def test_on_speakers_the_echo_is_cancelled_and_without_that_the_agent_interrupts_itself(room, tmp_path, echo):
    """A dropout on a starved machine lets a moment of echo by, so this looks at the usual level.

    unit/pipeline/test_echo.py holds that none at all gets through a steady room.
    """
    room.feed_back(delay_ms=80, gain_db=-15)
    deaf = ["barge_in.pause=true", "vad.start_ms=60000", "vad.sure_threshold=2", "vad.loud_voice_db=0"]
    call = room.live(
        tmp_path,
        "sim",
        [
            *SPOKEN,
            f"live.echo={echo}",
            f"greeting.text={REPLY.partition('=')[2]}",
            *(deaf if echo == "cancel" else []),
        ],
    )
    call.wait_for("sound_end")
    assert call.count("sound_end", status="cancelled") == (echo == "off")
    call.hang_up()
    if echo == "cancel":
        microphone, speaker = (window_dbfs(side, 1600) for side in soundfile.read(tmp_path / "call.wav")[0].T)
        assert np.median((microphone - speaker)[speaker > -35]) < -15 - 20


def test_a_lost_device_ends_the_run_with_all_of_it_saved(room, tmp_path):
    call = room.live(tmp_path, "sim", ["llm.reply=Fine."])
    room.say(QUESTION.audio)
    call.wait_for("sound_end")
    room.server.kill()
    _, complaint = call.process.communicate(timeout=30)
    assert (call.process.returncode, "Traceback" in complaint, "is saved" in complaint) == (2, False, True)
    assert [record.outcome for record in open_run(tmp_path).records] == ["answered"]
    assert (tmp_path / "report.html").exists()


def test_a_stalled_process_is_not_taken_for_a_lost_device(room, tmp_path):
    call = room.live(tmp_path, "sim", ["llm.reply=Fine."])
    call.process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    call.process.send_signal(signal.SIGCONT)
    wait_until(lambda: call.count("doubt", stall=True))
    room.say(QUESTION.audio)
    call.wait_for("sound_end")
    call.hang_up()
    (end,) = [mark for mark in lines_of(tmp_path / "marks.jsonl") if mark["kind"] == "call_end"]
    assert (end["early"], end["unscripted"]) == (False, True)


def test_devices_are_listed_and_a_chirp_times_the_round_trip(room):
    assert "pulse" in cli("devices", env=room.env).stdout
    chirp = ["devices", "--loopback", "--input", "pulse", "--output", "pulse", "--json"]
    trip = json.loads(cli(*chirp, env=room.env | {"PULSE_SOURCE": "speaker.monitor"}).stdout)
    assert trip["chirps_heard"] >= 3
    assert trip["round_trip_ms"] > max(trip["unreported_ms"], 0)
    unheard = cli(*chirp, env=room.env)
    assert (unheard.returncode, "heard 0 of 5" in unheard.stderr) == (2, True)
    unknown = cli("live", "--input", "no such thing", env=room.env)
    assert (unknown.returncode, "Choose with --input" in unknown.stderr) == (2, True)


def test_no_portaudio_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    with pytest.raises(InputError, match="libportaudio2"):
        devices.list_devices()


async def test_a_48_khz_device_with_no_timestamps_is_resampled_and_placed_by_count(monkeypatch):
    opened = {}

    def open_stream(**options):
        opened.update(options)
        return SimpleNamespace(start=lambda: None, latency=0.01)

    monkeypatch.setitem(sys.modules, "sounddevice", SimpleNamespace(InputStream=open_stream))
    microphone = Microphone(devices.Device(0, "fixed", "fake", 48000, 2, 0, ()), CallClock())
    audio = np.zeros((48000, 2), np.float32)
    audio[24000, 1] = 1

    async def capture():
        await asyncio.sleep(0.7)
        for block in audio.reshape(100, 480, 2):
            opened["callback"](block, 480, SimpleNamespace(currentTime=0, inputBufferAdcTime=0), None)

    capturing, heard = asyncio.create_task(capture()), []
    async with aclosing(microphone.blocks()) as blocks:
        while len(heard) < 100:
            heard.append((await anext(blocks))[0])
    await capturing
    assert (opened["samplerate"], opened["latency"]) == (48000, "low")
    assert np.concatenate(heard).argmax() == 8000
