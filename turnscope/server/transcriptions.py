"""POST /v1/audio/transcriptions"""

import asyncio
import shutil
import tempfile
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from turnscope.audio_fixtures.audio import read_mono
from turnscope.core.audio_format import RATE, Audio
from turnscope.core.errors import InputError
from turnscope.pipeline.providers.local.long_speech import next_cut
from turnscope.server.protocol import EventStream
from turnscope.server.services import Services


async def transcribe(services: Services, request: web.Request) -> web.StreamResponse:
    try:
        form = await request.post()
    except (ValueError, LookupError, AssertionError, HttpProcessingError) as error:
        raise InputError(f"The form cannot be read: {error}.") from error
    upload, layout = form.get("file"), form.get("response_format", "json")
    if not isinstance(upload, web.FileField):
        raise InputError("Send the audio as a multipart field named `file`.")
    if layout not in ("json", "text", "verbose_json"):
        raise InputError("response_format must be json, text or verbose_json.")
    language = services.settings.stt.language
    services.check_language(form.get("language"))
    audio = await asyncio.to_thread(_decode, upload)
    seconds = len(audio) / RATE
    events = EventStream(request) if form.get("stream") == "true" else None
    text = ""
    while len(audio):
        cut = next_cut(audio) or len(audio)
        piece = await services.transcribe(audio[:cut])
        added = f" {piece}" if text and piece else piece
        text, audio = text + added, audio[cut:]
        if events and added:
            await events.send({"type": "transcript.text.delta", "delta": added})
    if events:
        await events.send({"type": "transcript.text.done", "text": text})
        return events.response
    if layout == "text":
        return web.Response(text=text + "\n")
    details = {"language": language, "duration": seconds} if layout == "verbose_json" else {}
    return web.json_response({"text": text, **details})


def _decode(upload: web.FileField) -> Audio:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload")
        with path.open("wb") as copy:
            shutil.copyfileobj(upload.file, copy)
        try:
            return read_mono(path, RATE)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the upload")) from error
