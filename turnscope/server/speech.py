"""POST /v1/audio/speech"""

import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Literal

import av
from aiohttp import web
from pydantic import BaseModel, Field

from turnscope.core.audio_format import RATE, Audio
from turnscope.core.dialogue import Request
from turnscope.core.failure import ServiceError
from turnscope.pipeline.providers.deadlines import with_deadline
from turnscope.pipeline.stack import Stack
from turnscope.pipeline.text.spoken_form import spoken_form
from turnscope.server.protocol import REQUEST_ID, EventStream, read_body

# What OpenAI's `pcm` is, and so what every client assumes.
_API_RATE = 24_000
# Container, codec and media type.
_FORMATS = {
    "pcm": ("s16le", "pcm_s16le", "audio/pcm"),
    "wav": ("wav", "pcm_s16le", "audio/wav"),
    "mp3": ("mp3", "mp3", "audio/mpeg"),
    "opus": ("ogg", "libopus", "audio/ogg"),
    "aac": ("adts", "aac", "audio/aac"),
    "flac": ("flac", "flac", "audio/flac"),
}


class _SpeechBody(BaseModel):
    input: str = Field(min_length=1, max_length=4096)
    response_format: Literal["pcm", "wav", "mp3", "opus", "aac", "flac"] = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    speed: float = Field(default=1, ge=1, le=1)


class _Pipe:
    """Collects FFmpeg's output. It cannot seek, so FFmpeg writes a form that can be streamed."""

    def __init__(self) -> None:
        self._data = b""

    def write(self, data: bytes) -> int:
        self._data += data
        return len(data)

    def take(self) -> bytes:
        data, self._data = self._data, b""
        return data


async def speak(stack: Stack, request: web.Request) -> web.StreamResponse:
    body = await read_body(request, _SpeechBody)
    text = spoken_form(body.input, stack.settings.spoken_language, stack.settings.tts.spell_out)
    blocks = stack.tts.speak(text, Request(request[REQUEST_ID]))
    encoded = _encoded(with_deadline(blocks, stack.settings.tts.timeout_ms), body.response_format)
    events = EventStream(request) if body.stream_format == "sse" else None
    response = (
        events.response
        if events
        else web.StreamResponse(headers={"Content-Type": _FORMATS[body.response_format][2]})
    )
    try:
        async with aclosing(encoded):
            async for data in encoded:
                if events:
                    await events.send(
                        {"type": "speech.audio.delta", "audio": base64.b64encode(data).decode()}
                    )
                else:
                    await response.prepare(request)
                    await response.write(data)
    except (ServiceError, TimeoutError):
        if not (response.prepared and request.transport):
            raise
        # Audio has no way to carry an error, and a clean end would pass for the whole of it.
        request.transport.abort()
        return response
    if events:
        await events.send({"type": "speech.audio.done"})
    return response


async def _encoded(blocks: AsyncGenerator[Audio], name: str) -> AsyncGenerator[bytes]:
    container_name, codec, _ = _FORMATS[name]
    pipe: Any = _Pipe()
    options = {"flush_packets": "1", "page_duration": "20000", "fflags": "bitexact"}
    with av.open(pipe, "w", container_name, container_options=options) as container:
        stream: Any = container.add_stream(codec, _API_RATE, layout="mono")
        async with aclosing(blocks):
            async for block in blocks:
                if len(block):
                    frame = av.AudioFrame.from_ndarray(block[None], format="flt", layout="mono")
                    frame.sample_rate = RATE
                    container.mux(stream.encode(frame))
                if data := pipe.take():
                    yield data
        container.mux(stream.encode(None))
    if data := pipe.take():
        yield data
