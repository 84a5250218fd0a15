import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnscope.core.dialogue import Exchange
from turnscope.core.failure import ServiceError
from turnscope.core.secrets import hide, public_table, public_url, remember_url
from turnscope.net.exchange import Body
from turnscope.net.failures import Peer

URL = "http://127.0.0.1:1/v1"
PAYLOADS = [{"text": "café \u2028 \x85 日本 data: x"}, {"n": [1, 2]}, {}]


@st.composite
def streams(draw):
    """The same three events, in any of the ways that the standard allows."""
    end, space = draw(st.sampled_from(["\n", "\r", "\r\n"])), draw(st.sampled_from(["", " "]))
    asides = st.lists(
        st.sampled_from([":", ": ping", "id: 7", "retry: 10", "unknown", "event: message"]), max_size=2
    )
    lines = []
    for payload in PAYLOADS:
        text = json.dumps(payload, ensure_ascii=False, indent=draw(st.sampled_from([None, 0])))
        lines += [*draw(asides), *[""] * draw(st.integers(0, 2))]
        for part in text.split("\n"):
            lines += [f"data:{space}{part}", *draw(asides)]
        lines.append("")
    body = (draw(st.sampled_from(["", "\ufeff"])) + end.join(lines) + end).encode()
    cuts = sorted(draw(st.lists(st.integers(0, len(body)), max_size=30)))
    return [body[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(body)], strict=True)]


def messages_in(blocks):
    """Each message, with the number of blocks that had been read when it was given."""
    read = []

    async def content():
        for block in filter(None, blocks):
            read.append(block)
            yield block

    async def run():
        stream = content()
        body = Body(Peer(URL), "text/plain", lambda: anext(stream, b""), Exchange())
        return [(one, len(read)) async for one in body.messages()]

    return asyncio.run(run())


@given(streams())
def test_every_legal_stream_parses_however_it_is_cut(blocks):
    assert [message for message, _ in messages_in(blocks)] == PAYLOADS


@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n"])
def test_an_event_is_given_as_soon_as_it_has_ended(end):
    assert messages_in([b"data: {}" + end, b"event: ping\ndata: alive" + end]) == [({}, 1)]


@pytest.mark.parametrize("end", [b"", b"\n", b"\r"])
def test_a_last_event_needs_no_blank_line(end):
    assert messages_in([b"data: {}" + end]) == [({}, 1)]


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        (b"event: error\ndata: out of memory", "refused"),
        (b'data: {"error": {"message": "out of memory"}}', "refused"),
        (b'data: {"type": "error", "message": "out of memory"}', "refused"),
        (b"data: [1]", "bad_output"),
        (b"data: \xff", "bad_output"),
        (b"data: " + b"[" * 5000, "bad_output"),
    ],
    ids=range(6),
)
def test_a_bad_event_is_the_servers_fault_of_its_own_kind(event, kind):
    with pytest.raises(ServiceError, match="out of memory" if kind == "refused" else "bad stream") as raised:
        messages_in([event + b"\n\n"])
    assert raised.value.kind == kind


@pytest.mark.parametrize(
    "url",
    [
        "wss://user:s3cret@host/ws",
        "https://s3cret@host/v1",
        "wss://host/ws?token=s3cret",
        "wss://host/ws?c=s3cret",
        "wss://host/s3cret0123456789abcdefgh/ws",
    ],
)
def test_a_key_anywhere_in_a_url_is_hidden(url):
    remember_url(url)
    assert "s3cret" not in public_url(url) + hide(f"cannot reach {url}, or /{url.split('/', 3)[3]}")
    assert "host" in public_url(url)


def test_keys_among_parameters_are_not_stored():
    given = {"max_tokens": 5, "stop_token": 2, "headers": {"x-api-key": "k3y-value"}, "keyterm": "Rome"}
    assert public_table(given) == given | {"headers": {"x-api-key": "[hidden]"}}
