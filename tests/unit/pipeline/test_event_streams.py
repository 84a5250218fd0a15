import asyncio
import codecs
import json
from unittest.mock import patch

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnscope.core.failure import ServiceError
from turnscope.core.secrets import hide, public_table, public_url, remember_url
from turnscope.net.exchange import Body, Exchange, Post
from turnscope.net.failures import Peer
from turnscope.net.openai.address import Address
from turnscope.pipeline.providers.openai.official import OfficialClient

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
    cuts = sorted(draw(st.lists(st.integers(len(codecs.BOM_UTF8), len(body)), max_size=30)))
    return [body[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(body)], strict=True)]


def messages_in(blocks, official=False):
    """Each message, with the number of blocks that had been read when it was given."""
    read = []

    async def content():
        for block in filter(None, blocks):
            read.append(block)
            yield block

    async def run():
        server, stream = Peer(URL), content()
        if not official:
            body = Body(server, "text/plain", lambda: anext(stream, b""), Exchange())
            return [(one, len(read)) async for one in body.messages()]
        reply = httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, content=stream)
        with patch.object(httpx2.AsyncHTTPTransport, "handle_async_request", return_value=reply):
            client = OfficialClient(Address(URL, {}, None), None)
            async with client.post(Post("/chat/completions", {}, {"stream": True}), Exchange()) as body:
                return [(one, len(read)) async for one in body.messages()]

    return asyncio.run(run())


each_parser = pytest.mark.parametrize("official", [False, True])


@each_parser
@given(streams())
def test_every_legal_stream_parses_however_it_is_cut(official, blocks):
    assert [message for message, _ in messages_in(blocks, official)] == PAYLOADS


@each_parser
@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n"])
def test_an_event_is_given_as_soon_as_it_has_ended(official, end):
    assert messages_in([b"data: {}" + end, b"event: ping\ndata: alive" + end], official) == [({}, 1)]


@each_parser
@pytest.mark.parametrize("end", [b"", b"\n", b"\r"])
def test_a_last_event_needs_no_blank_line(official, end):
    assert messages_in([b"data: {}" + end], official) == [({}, 1)]


@each_parser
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
def test_a_bad_event_is_the_servers_fault_of_its_own_kind(official, event, kind):
    with pytest.raises(ServiceError, match="out of memory" if kind == "refused" else "bad stream") as raised:
        messages_in([event + b"\n\n"], official)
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
