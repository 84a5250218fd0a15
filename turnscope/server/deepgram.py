"""Deepgram's sockets: Nova at /v1/listen, Flux at /v2/listen, and Aura at /v1/speak."""

import asyncio
import itertools
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any, Literal

from aiohttp import WSCloseCode, web
from pydantic import BaseModel, ConfigDict, Field

from turnscope.core.errors import InputError
from turnscope.net.flux import FLUX_MULTILINGUAL
from turnscope.server.endpointing import DEFAULT_SILENCE_MS, Heard, Segment
from turnscope.server.listening import ListeningSession, heard_words
from turnscope.server.protocol import Json, explain, shaped
from turnscope.server.services import Services
from turnscope.server.session import Session
from turnscope.server.utterance import Utterance
from turnscope.server.wire_audio import SampleRate, WireAudio


class _NovaQuery(BaseModel):
    model: str = "base"
    # Without these Deepgram reads a container, which is not served.
    encoding: str
    sample_rate: SampleRate
    channels: int = Field(1, ge=1, le=1)
    language: str | None = None
    endpointing: int | bool = True
    interim_results: bool = False
    vad_events: bool = False
    utterance_end_ms: int | None = None


class _FluxQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    encoding: str
    sample_rate: SampleRate
    language_hint: str | None = None
    eager_eot_threshold: float | None = Field(None, ge=0.3, le=0.9)
    eot_threshold: float | None = Field(None, ge=0.5, le=1)
    eot_timeout_ms: int | None = None
    keyterm: Any = None
    mip_opt_out: Any = None
    numerals: Any = None
    profanity_filter: Any = None
    redact: Any = None
    tag: Any = None
    version: Any = None


class _SpeakQuery(BaseModel):
    encoding: str = "linear16"
    sample_rate: SampleRate = 24_000


class _SpeakMessage(BaseModel):
    type: Literal["Speak", "Flush", "Clear", "Close"]
    text: str = ""


class _DeepgramSession(Session):
    def __init__(self, services: Services, request: web.Request) -> None:
        super().__init__(services, request)
        self.socket.headers["dg-request-id"] = services.request_id
        try:
            self.configure(dict(request.query))
        except InputError as error:
            reason = {"dg-error": str(error).encode("unicode_escape").decode()}
            raise web.HTTPBadRequest(text=str(error), headers=reason) from None

    def configure(self, query: dict[str, str]) -> None:
        raise NotImplementedError

    async def report(self, error: Exception) -> None:
        status, message = explain(error)
        code = WSCloseCode.POLICY_VIOLATION if status < 500 else WSCloseCode.INTERNAL_ERROR
        # A close frame has room for 123 bytes.
        await self.socket.close(code=code, message=message.encode("ascii", "replace")[:123])


class Nova(_DeepgramSession, ListeningSession):
    def configure(self, query: dict[str, str]) -> None:
        self._query = asked = shaped(_NovaQuery, query)
        if asked.model.startswith("flux"):
            raise InputError("Flux is served at /v2/listen.")
        self.services.check_language(asked.language)
        self.wants_partials = asked.interim_results
        silence_ms = DEFAULT_SILENCE_MS if asked.endpointing is True else asked.endpointing
        self.listen(WireAudio(asked.encoding, asked.sample_rate), None if silence_ms is False else silence_ms)
        # The end of the last word, until an UtteranceEnd has told of it.
        self._word_end_s: float | None = None

    async def on_bytes(self, data: bytes) -> None:
        await self.hear(data)
        wait_ms, end_s = self._query.utterance_end_ms, self._word_end_s
        if wait_ms and end_s is not None and self.endpointer.heard_s - end_s >= wait_ms / 1000:
            self._word_end_s = None
            await self.send("UtteranceEnd", channel=[0, 1], last_word_end=end_s)

    async def on_heard(self, event: Heard) -> None:
        if event is Heard.BEGAN:
            self._word_end_s = None
            if self._query.vad_events:
                await self.send("SpeechStarted", channel=[0, 1], timestamp=self.endpointer.so_far().start_s)
        await super().on_heard(event)

    async def on_message(self, message: Json) -> None:
        if (kind := message.get("type")) == "Finalize":
            self.end_segment(asked=True)
        elif kind == "CloseStream":
            if self.endpointer.so_far().has_speech:
                self.end_segment(asked=False)
            self.start(self._close(), in_order=True)
        elif kind != "KeepAlive":
            raise InputError("A message's type must be Finalize, CloseStream or KeepAlive.")

    async def send_partial(self, segment: Segment, text: str) -> None:
        await self._results(segment, text, is_final=False, speech_final=False, from_finalize=False)

    async def send_final(self, segment: Segment, text: str, asked: bool) -> None:
        if text and not self.endpointer.so_far().has_speech:
            self._word_end_s = segment.end_s
        await self._results(segment, text, is_final=True, speech_final=not asked, from_finalize=asked)

    async def _results(self, segment: Segment, text: str, **flags: bool) -> None:
        words = [word | {"punctuated_word": word["word"]} for word in heard_words(segment, text)]
        model = {"name": self.services.model("stt"), "version": "", "arch": ""}
        await self.send(
            "Results",
            channel_index=[0, 1],
            start=segment.start_s,
            duration=round(segment.end_s - segment.start_s, 3),
            channel={"alternatives": [{"transcript": text, "confidence": 1.0, "words": words}]},
            metadata={"request_id": self.services.request_id, "model_info": model, "model_uuid": ""},
            **flags,
        )

    async def _close(self) -> None:
        await self.send(
            "Metadata",
            transaction_key="deprecated",
            request_id=self.services.request_id,
            sha256="",
            created=datetime.now(UTC).isoformat(),
            duration=self.endpointer.heard_s,
            channels=1,
        )
        await self.socket.close()


class Flux(_DeepgramSession, ListeningSession):
    """Silence stands in for Flux's model of a turn's end, so its thresholds change nothing."""

    def configure(self, query: dict[str, str]) -> None:
        asked = shaped(_FluxQuery, query)
        if asked.model.startswith("nova"):
            raise InputError("Nova is served at /v1/listen.")
        if asked.language_hint and asked.model != FLUX_MULTILINGUAL:
            raise InputError(f"language_hint needs {FLUX_MULTILINGUAL}.")
        self.listen(WireAudio(asked.encoding, asked.sample_rate), DEFAULT_SILENCE_MS)
        self._is_eager = asked.eager_eot_threshold is not None
        self._sequence, self._turn = itertools.count(), 0
        self._eager: asyncio.Task[None] | None = None
        # What the last EagerEndOfTurn said, which the turn's end must repeat.
        self._eager_text: str | None = None

    async def send(self, kind: str, /, **fields: Any) -> None:
        await super().send(
            kind, request_id=self.services.request_id, sequence_id=next(self._sequence), **fields
        )

    async def on_open(self) -> None:
        await self.send("Connected")

    async def on_bytes(self, data: bytes) -> None:
        await self.hear(data)

    async def on_heard(self, event: Heard) -> None:
        if event is Heard.BEGAN:
            self._eager = None
            self.start(self._begin(self.endpointer.so_far()), in_order=True)
        elif event is Heard.PAUSED and self._is_eager:
            self.drop_partial()
            self._eager = self.start(self._end_eagerly(self.endpointer.so_far()), in_order=True)
        elif event is Heard.RESUMED and self._eager:
            self._eager.cancel()
            self.start(self._resume(self.endpointer.so_far()), in_order=True)
        await super().on_heard(event)

    async def on_message(self, message: Json) -> None:
        if (kind := message.get("type")) == "ForceEndTurn":
            self.end_segment(asked=True)
        elif kind == "CloseStream":
            self.start(self._close(), in_order=True)
        elif kind == "Configure":
            await self.send(
                "ConfigureSuccess", **{name: message[name] for name in _CONFIGURED & message.keys()}
            )
        else:
            raise InputError("A message's type must be Configure, ForceEndTurn or CloseStream.")

    async def report(self, error: Exception) -> None:
        status, message = explain(error)
        code = "UNPARSABLE_CLIENT_MESSAGE" if status < 500 else "INTERNAL_SERVER_ERROR"
        await self.send("Error", code=code, description=message)
        await super().report(error)

    async def words_in(self, segment: Segment) -> str:
        text, self._eager_text = self._eager_text, None
        return await super().words_in(segment) if text is None else text

    async def send_partial(self, segment: Segment, text: str) -> None:
        await self._turn_info("Update", segment, text)

    async def send_final(self, segment: Segment, text: str, asked: bool) -> None:
        if segment.has_speech:
            await self._turn_info("EndOfTurn", segment, text)
            self._turn += 1

    async def _begin(self, segment: Segment) -> None:
        await self._turn_info("StartOfTurn", segment, await self.services.partial(segment.audio))

    async def _end_eagerly(self, segment: Segment) -> None:
        self._eager_text = await self.words_in(segment)
        await self._turn_info("EagerEndOfTurn", segment, self._eager_text)

    async def _resume(self, segment: Segment) -> None:
        text, self._eager_text = self._eager_text, None
        if text is not None:
            await self._turn_info("TurnResumed", segment, text)

    async def _turn_info(self, event: str, segment: Segment, text: str) -> None:
        await self.send(
            "TurnInfo",
            event=event,
            turn_index=self._turn,
            audio_window_start=segment.start_s,
            audio_window_end=segment.end_s,
            transcript=text,
            words=heard_words(segment, text),
            end_of_turn_confidence=float(event.endswith("EndOfTurn")),
        )

    async def _close(self) -> None:
        await self.socket.close()


_CONFIGURED = {"thresholds", "keyterms", "language_hints"}


class Aura(_DeepgramSession):
    def configure(self, query: dict[str, str]) -> None:
        asked = shaped(_SpeakQuery, query)
        self._wire = WireAudio(asked.encoding, asked.sample_rate)
        self._sequence = itertools.count()
        self._utterance: Utterance | None = None

    async def on_open(self) -> None:
        model = {"model_name": self.services.model("tts"), "model_version": "", "model_uuid": ""}
        await self.send("Metadata", request_id=self.services.request_id, **model)

    async def on_message(self, message: Json) -> None:
        asked = shaped(_SpeakMessage, message)
        if asked.type == "Close":
            await self.socket.close()
        elif asked.type == "Clear":
            self.cancel_work()
            self._utterance = None
            await self.send("Cleared", sequence_id=next(self._sequence))
        else:
            if self._utterance is None:
                self._utterance = Utterance(self.services, self._wire)
                self.start(self._speak(self._utterance), in_order=True)
            self._utterance.add(asked.text)
            if asked.type == "Flush":
                self._utterance.end()
                self._utterance = None

    async def _speak(self, utterance: Utterance) -> None:
        async with aclosing(utterance.spoken()) as parts:
            async for part in parts:
                if isinstance(part, bytes):
                    await self.socket.send_bytes(part)
        await self.send("Flushed", sequence_id=next(self._sequence))
