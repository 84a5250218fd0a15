"""POST /v1/audio/speech"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Literal

import av
import numpy as np
from aiohttp import web
from pydantic import BaseModel, Field

from turnscope.core.failure import ServiceError
from turnscope.server.protocol import EventStream, read_body
from turnscope.server.services import Services
from turnscope.server.wire_audio import to_base64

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


async def speak(services: Services, request: web.Request, rate: int = _API_RATE) -> web.StreamResponse:
    body = await read_body(request, _SpeechBody)
    encoded = _encoded(services.speak(body.input, rate), body.response_format, rate)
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
                    await events.send({"type": "speech.audio.delta", "audio": to_base64(data)})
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


async def _encoded(blocks: AsyncGenerator[bytes], name: str, rate: int) -> AsyncGenerator[bytes]:
    container_name, codec, _ = _FORMATS[name]
    pipe: Any = _Pipe()
    options = {"flush_packets": "1", "page_duration": "20000", "fflags": "bitexact"}
    with av.open(pipe, "w", container_name, container_options=options) as container:
        stream: Any = container.add_stream(codec, rate, layout="mono")
        async with aclosing(blocks):
            async for block in blocks:
                frame = av.AudioFrame.from_ndarray(np.frombuffer(block, np.int16)[None], "s16", "mono")
                frame.sample_rate = rate
                container.mux(stream.encode(frame))
                if data := pipe.take():
                    yield data
        container.mux(stream.encode(None))
    if data := pipe.take():
        yield data
