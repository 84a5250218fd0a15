"""The parsers of what servers send, on damaged input: each gives a result or its own error."""

import os
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnscope.core.failure import ServiceError
from turnscope.core.resampling import Resampler, split_wav_header
from turnscope.net.failures import Peer
from turnscope.net.keys import KeyFilter
from turnscope.net.openai.completions import Completion, read_chat_chunk, read_response_event
from turnscope.net.openai.realtime_events import RealtimeEvent
from turnscope.pipeline.providers.openai.spoken_items import SpokenItems

fuzzed = settings(max_examples=int(os.environ.get("TURNSCOPE_FUZZ", 60)))
SERVER = Peer("http://127.0.0.1:1/v1")
NAMES = st.sampled_from(
    "choices delta message content text usage completion_tokens total_tokens prompt_tokens error code type "
    "tool_calls function name reasoning finish_reason timings response output status status_details".split()
)
KINDS = ["response.completed", "response.output_text.delta", "response.output_audio.delta", "message"]
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "é", "\ud83d", *KINDS])
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner), max_leaves=8
)


def wav(codec=1, channels=1, rate=24_000, bits=16, before=b""):
    described = struct.pack("<4sIHHIIHH", b"fmt ", 16, codec, channels, rate, 0, 2, bits)
    return b"RIFF\xff\xff\xff\xffWAVE" + before + described + b"data\0\0\0\0" + b"\1\2" * 4


@fuzzed
@given(st.dictionaries(st.integers(0, 63), st.integers(0, 255), max_size=4), st.integers(0, 64))
def test_a_damaged_wav_header_is_refused_or_can_be_played(changes, length):
    data = bytes(changes.get(at, byte) for at, byte in enumerate(wav(before=b"LIST\3\0\0\0abc\0")))[:length]
    try:
        found = split_wav_header(data)
    except ValueError:
        return
    if found:
        assert data.endswith(found[1]) and len(Resampler(found[0], 16_000).feed(found[1])) <= 64


@pytest.mark.parametrize(
    "data",
    [
        wav(rate=0),
        wav(rate=2**31),
        wav(codec=3),
        wav(channels=257),
        wav(bits=16 + 256),
        wav().replace(b"fmt ", b"junk"),
        wav().replace(b"WAVE", b"AVI "),
        wav(before=b"LIST\xff\xff\xff\x7f"),
    ],
    ids=range(8),
)
def test_headers_that_would_be_misread_are_refused(data):
    with pytest.raises(ValueError, match=r"WAV|rate"):
        split_wav_header(data)


def test_a_header_is_waited_for_until_it_is_whole():
    assert [split_wav_header(wav()[:length]) for length in range(46)] == [None] * 44 + [
        (24_000, b""),
        (24_000, b"\1"),
    ]


@fuzzed
@given(st.dictionaries(NAMES, VALUES, max_size=4))
def test_a_message_of_any_shape_is_read_or_is_the_servers_fault(message):
    for read in (read_chat_chunk, read_response_event):
        with suppress(ServiceError):
            tokens = list(read(message, completion := Completion(), SERVER))
            assert all(isinstance(token.text, str) for token in tokens)
            assert completion.usage is None or completion.usage.counted(False).unseen_tokens >= 0
    with suppress(ServiceError):
        response = SERVER.shaped(RealtimeEvent, message).response
        assert response.failure is None or response.status in ("failed", "incomplete")
    assert str(SERVER.reported(message)).encode()


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 2048 tokens. However, you requested 2100 tokens",
        "'max_tokens' or 'max_completion_tokens' is too large: 2060",
    ],
)
def test_a_context_too_small_for_the_room_for_reasoning_has_a_remedy(message):
    assert str(SERVER.reported({"error": {"message": message}}, 400)).endswith(
        "Lower reasoning_tokens or max_tokens."
    )


def test_reasoning_that_only_the_total_counts_is_output():
    usage, completion = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}, Completion()
    list(read_chat_chunk({"usage": usage}, completion, SERVER))
    assert (completion.usage.counted(False).output_tokens, completion.usage.counted(False).unseen_tokens) == (
        105,
        100,
    )


@given(st.integers(1, 30))
def test_a_key_never_passes_whole_however_it_is_split(size):
    key = "sk-0123456789abcdef"
    text, keys = f"a sk-012 b {key} c", KeyFilter([key, "none", None])
    shown = "".join(keys.feed(text[at : at + size]) for at in range(0, len(text), size))
    assert shown in [f"a sk-012 b {key[:leaked]}[hidden] c" for leaked in range(8)]


@pytest.mark.parametrize(
    ("played_ms", "events"),
    [
        (0, [("a", 0), ("b", None), ("c", None)]),
        (1300, [("b", 300), ("c", None)]),
        (1000, [("b", None), ("c", None)]),
        (9000, [("c", 1000)]),
    ],
)
def test_a_reply_of_several_items_is_cut_in_the_one_that_was_playing(played_ms, events):
    spoken = SpokenItems()
    for item in "aabbcc":
        spoken.add(item, 500 * 48)
    assert [(one["item_id"], one.get("audio_end_ms")) for _, one in spoken.cut_at(played_ms)] == events
