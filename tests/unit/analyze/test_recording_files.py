"""Finding a folder's calls, and reading each side at its true time."""

from datetime import date

import av
import numpy as np
import pytest
import soundfile
import soxr

from tests.support.recordings import AGENT, CALLER, answers_ms, conversation
from turnscope.analyze.folder import day_in_name, find_calls
from turnscope.analyze.job import AnalysisOptions, RecordingJob
from turnscope.core.errors import InputError
from turnscope.instrumentation.records.ledger import rebuild


def analyzed(file, agent_file=None, **options):
    with RecordingJob(file, agent_file, AnalysisOptions(**options)).opened() as (call, marks):
        return answers_ms(rebuild(marks)), call.warnings


def encode(path, audio, codec, lost_s=(0, 0), **options):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(soxr.resample(audio, 16000, 48_000)[None], "flt", "mono")
        frame.sample_rate, frame.pts = 48_000, 0
        packets = [*stream.encode(frame), *stream.encode(None)]
        file.mux([one for one in packets if not lost_s[0] <= one.pts / 48_000 < lost_s[1]])
    return path


@pytest.fixture
def sides(tmp_path):
    audio = conversation(1500, 900).audio
    soundfile.write(tmp_path / "caller.wav", audio[:, CALLER], 16000)
    return tmp_path / "caller.wav", audio[:, AGENT]


def test_missing_packets_shift_nothing(sides, tmp_path):
    agent = encode(tmp_path / "agent.webm", sides[1], "libopus", lost_s=(3.5, 4.1))
    assert analyzed(sides[0], agent) == (pytest.approx([1500, 900], abs=50), [])


def test_tags_that_are_not_utf_8_do_no_harm(sides, tmp_path):
    agent = encode(tmp_path / "agent.webm", sides[1], "libopus")
    assert b"Lavf" in agent.read_bytes()
    agent.write_bytes(agent.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert analyzed(sides[0], agent) == (pytest.approx([1500, 900], abs=50), [])


def test_an_mp3_that_does_not_state_its_delay_is_on_time(sides, tmp_path):
    stated, unstated = (
        analyzed(sides[0], encode(tmp_path / f"{flag}.mp3", sides[1], "libmp3lame", write_xing=flag))[0]
        for flag in "10"
    )
    assert unstated == pytest.approx(stated, abs=10)


def test_files_of_unequal_length_suggest_the_offset_that_makes_them_right(sides, tmp_path):
    soundfile.write(agent := tmp_path / "agent.wav", np.pad(sides[1], (16_000, 0)), 16000)
    assert "--offset -1.00" in analyzed(sides[0], agent)[1][0]
    assert analyzed(sides[0], agent, offset_s=-1) == (pytest.approx([1500, 900], abs=50), [])


def test_two_whole_calls_are_not_two_sides_unless_channels_say_so(tmp_path):
    files = [conversation(700).save(tmp_path / name) for name in ("a.wav", "b.wav")]
    with pytest.raises(InputError, match="holds two different sides"):
        analyzed(*files)
    assert analyzed(*files, caller_channel="left", agent_channel="right")[0] == pytest.approx([700], abs=50)


def test_labels_that_cover_both_sides_are_pointed_out(tmp_path):
    file = conversation(700).save(tmp_path / "a.wav")
    (tmp_path / "a.txt").write_text("0.4\t9\n")
    assert "covers the agent's speech too" in analyzed(file)[1][0]


def test_a_folder_pairs_sides_by_name_and_skips_what_is_no_call(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.MP3", "a-caller.wav", "a-agent.webm", "sub/c.wav", "._b.wav", "notes.txt"):
        (tmp_path / name).touch()
    assert [(file.name, agent and agent.name) for file, agent in find_calls(tmp_path)] == [
        ("a-caller.wav", "a-agent.webm"),
        ("b.MP3", None),
        ("c.wav", None),
    ]


@pytest.mark.parametrize(
    ("name", "dated"),
    [
        ("call-2026-03-01T10.wav", True),
        ("20260301103000.wav", True),
        ("2026/03/01/a.wav", True),
        ("2025-01-01/2026_03_01.wav", True),
        ("2026-13-01.wav", False),
        ("+12026030155.wav", False),
    ],
)
def test_the_day_is_read_from_the_name(name, dated):
    assert day_in_name(name) == (date(2026, 3, 1) if dated else None)
