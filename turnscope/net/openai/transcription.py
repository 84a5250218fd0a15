"""Transcription by upload, at OpenAI or any compatible server."""

import io
import wave
from collections.abc import Callable
from contextlib import aclosing

from pydantic import BaseModel

from turnscope.core.audio_format import RATE, Audio, to_pcm
from turnscope.core.dialogue import Request
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.exchange import Body
from turnscope.net.keys import KeyFilter
from turnscope.net.openai.client import OpenAIClient
from turnscope.net.openai.completions import Completion, read_chat_chunk
from turnscope.net.openai.models import language_hint


class _Transcription(BaseModel):
    text: str


class _TranscriptDelta(BaseModel):
    delta: str


class TranscriptionClient(OpenAIClient[ApiEndpoint]):
    async def upload(
        self, audio: Audio, request: Request, language: str, on_partial: Callable[[], None] = lambda: None
    ) -> str:
        model = str(self.endpoint.model)
        hint = language_hint(model, language, self.endpoint.parameters)
        form = self.with_parameters({"model": model, "response_format": "json", **hint})
        # A list is given its brackets as it is sent.
        form = {name.removesuffix("[]") if isinstance(one, list) else name: one for name, one in form.items()}
        async with self.post("stt", "/audio/transcriptions", form, request, _as_wav(audio)) as reply:
            if "text/event-stream" in reply.content_type:
                text = await self._streamed(reply, on_partial)
            elif form.get("response_format") == "text":
                text = (await reply.whole()).decode(errors="replace")
            else:
                text = self.server.shaped(_Transcription, self.server.parsed(await reply.whole())).text
        return KeyFilter(self.keys).feed(text.strip())

    async def _streamed(self, reply: Body, on_partial: Callable[[], None]) -> str:
        """Reads OpenAI's events, or vLLM's, which are chunks of a chat."""
        completion, so_far, final = Completion(), "", None
        async with aclosing(reply.messages()) as messages:
            async for message in messages:
                if message.get("type") == "transcript.text.done":
                    final = self.server.shaped(_Transcription, message).text
                    continue
                if message.get("type") == "transcript.text.delta":
                    added = self.server.shaped(_TranscriptDelta, message).delta
                elif "choices" in message:
                    added = "".join(one.text for one in read_chat_chunk(message, completion, self.server))
                else:
                    continue
                so_far += added
                if added.strip():
                    on_partial()
        if final is None and not completion.finish_reason:
            raise self.server.cut_short("it has no final transcript")
        # Speaches leaves the last event's text empty.
        return final if final and final.strip() else so_far


def _as_wav(audio: Audio) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, RATE, len(audio), "NONE", ""))
        wav.writeframes(to_pcm(audio).tobytes())
    return file.getvalue()
