"""The readers of label and WAV files on damaged input: each gives the right result, or one message."""

import io
import os
import struct
import warnings
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import example, given, settings
from hypothesis import strategies as st

from turnscope.audio_fixtures.audio import read_mono
from turnscope.audio_fixtures.labels import Label, format_labels, read_labels
from turnscope.core.errors import InputError
from turnscope.core.notices import Notice

pytestmark = pytest.mark.filterwarnings("ignore:.*point labels")
fuzzed = settings(max_examples=int(os.environ.get("TURNSCOPE_FUZZ", 60)))
LABELS = [Label(0.25, 1.5, "one"), Label(2.5, 3.75, "two"), Label(4.125, 5.5, "three")]
SIGNS = [*'\t\n\r ,.;-+e"\\#01x\0\x85\u2028\ufeff\u00a0٣', "nan", "inf", "1e999", "#VALUE!"]
TONE = (np.sin(np.arange(1600) / 3) / 2).astype(np.float32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "file"


def labels_in(path, text):
    path.write_bytes(text.encode())
    return read_labels(path)


@fuzzed
@given(st.lists(st.sampled_from(SIGNS), max_size=20).map("".join))
def test_any_text_gives_sound_labels_or_one_message(path, text):
    with suppress(InputError):
        assert all(0 <= label.start_s < label.end_s < 1e16 for label in labels_in(path, text))


@fuzzed
@example(2, 2, "\t")
@example(21, 2, "")
@given(st.integers(0, len(format_labels(LABELS))), st.integers(0, 2), st.sampled_from(["", *SIGNS]))
def test_a_slip_in_a_label_file_never_loses_a_row_unseen(path, at, removed, added):
    text = format_labels(LABELS)
    damaged = text[:at] + added + text[at + removed :]
    with suppress(InputError, Notice), warnings.catch_warnings(action="error", category=Notice):
        # A row may be made a comment on purpose.
        comments = sum(line.lstrip().startswith("#") for line in damaged.splitlines())
        assert len(labels_in(path, damaged)) + comments >= len(LABELS)


@pytest.mark.parametrize("cell", ["#VALUE!", "#N/A", "#DIV/0!", "#NAME?", "########"])
@pytest.mark.parametrize("line", [1, 2])
def test_a_spreadsheets_error_is_refused_with_its_line(path, cell, line):
    rows = ["0.5\t1.0\ta"]
    rows.insert(line - 1, f"{cell}\t3.0\tb")
    with pytest.raises(InputError, match=f"line {line}"):
        labels_in(path, "\n".join(rows))


def test_other_lines_that_start_with_a_hash_are_comments(path):
    assert labels_in(path, "# TODO!\n#2.0\t3.0\tb\n### notes\n0.5\t1.0\ta") == [Label(0.5, 1.0, "a")]


@pytest.mark.parametrize("cell", ['say "yes"', '"say ""yes"""'], ids=["Audacity", "a spreadsheet"])
def test_quotes_in_a_labels_text_are_kept(path, cell):
    assert labels_in(path, f"0.5\t1.0\t{cell}") == [Label(0.5, 1.0, 'say "yes"')]


def wav(**options):
    soundfile.write(file := io.BytesIO(), TONE, 16_000, format="WAV", **options)
    return file.getvalue()


@fuzzed
@given(
    st.sampled_from([wav(), wav(subtype="FLOAT"), wav(subtype="ULAW"), wav(subtype="IMA_ADPCM")]),
    st.dictionaries(st.integers(0, 79), st.sampled_from([0, 1, 127, 255]) | st.integers(0, 255), max_size=4),
    st.none() | st.integers(0, 100),
)
def test_a_damaged_wav_file_is_read_or_refused(path, whole, changes, length):
    path.write_bytes(bytes(changes.get(at, byte) for at, byte in enumerate(whole))[:length])
    with suppress(InputError):
        audio = read_mono(path, 16_000)
        assert np.isfinite(audio).all() and len(audio) < 100 * len(whole)


@pytest.mark.parametrize("rate", [1, 62])
def test_a_rate_that_no_speech_has_is_refused_and_not_stretched_to_hours(path, rate):
    path.write_bytes(wav()[:24] + struct.pack("<I", rate) + wav()[28:])
    with pytest.raises(InputError, match=f"rate of {rate} Hz"):
        read_mono(path, 16_000)
