"""Timing transcription: an upload, or audio paced over a WebSocket."""

import asyncio
import json
import time
from contextlib import suppress

from turnscope.core.audio_format import RATE
from turnscope.instrumentation.stats.word_errors import word_errors
from turnscope.instrumentation.telemetry.spans import operation_key, span_id
from turnscope.pipeline.providers.http import Server, Socket, receive, trace_headers
from turnscope.pipeline.providers.interfaces import ServiceError
from turnscope.pipeline.providers.keys import DEEPGRAM, find_key
from turnscope.pipeline.providers.openai.audio import TranscriptionClient
from turnscope.pipeline.providers.openai.realtime import RealtimeClient, RealtimeSession, transcription
from turnscope.probes.prober import ProbeAttempt, Prober
from turnscope.probes.speech import Speaking, SpeechCase, background_tasks
from turnscope.probes.targets import Target

# A server that has not ended the utterance this long after its end is told to.
_FORCE_AFTER_S = 3.0
# No more words are expected after this long with none outstanding.
_SETTLE_S = 0.7
_POLL_S = 0.05


def stt_prober(target: Target, keep_alive: bool) -> Prober[SpeechCase]:
    if target.protocol == "http":
        return _Upload(target, keep_alive)
    return _Deepgram(target) if target.protocol == "deepgram" else _Realtime(target)


def _score(text: str, case: SpeechCase, attempt: ProbeAttempt, language: str) -> None:
    attempt.figures.update(text=text, reference=case.cue.text)
    if case.cue.text:
        errors, words = word_errors(case.cue.text, text, language)
        attempt.figures.update(word_errors=errors, reference_words=words)


class _Upload(Prober[SpeechCase]):
    """The upload starts when the speech ends, so its whole time is the caller's wait."""

    def __init__(self, target: Target, keep_alive: bool) -> None:
        self._language = target.language
        self._client = TranscriptionClient(target, keep_alive)
        self.server = self._client.server

    async def ask(self, case: SpeechCase, attempt: ProbeAttempt) -> None:
        def on_partial() -> None:
            attempt.figures.setdefault("first_partial_ms", attempt.ms(attempt.exchange.read_at))

        text = await self._client.upload(
            case.whole(), attempt.request, attempt.exchange, self._language, on_partial
        )
        attempt.figures["final_ms"] = attempt.figures["total_ms"] = attempt.ms(attempt.exchange.read_at)
        _score(text, case, attempt, self._language)


class _Transcripts:
    """The words of one paced utterance, and when they came."""

    def __init__(self, case: SpeechCase, attempt: ProbeAttempt) -> None:
        self.speaking = Speaking(case)
        self.finals: dict[str, str] = {}
        self.outstanding = False
        self._attempt = attempt
        self._last = 0.0

    def partial(self, text: str) -> None:
        if text.strip():
            self._last = time.perf_counter()
            self._attempt.figures.setdefault(
                "first_partial_ms", round((self._last - self.speaking.onset) * 1000, 2)
            )

    def final(self, key: str, text: str) -> None:
        self.finals[key] = text.strip()
        if text.strip():
            self._last = time.perf_counter()
            self._attempt.figures["final_ms"] = self.speaking.ms_since_end(self._last)

    @property
    def settled(self) -> bool:
        quiet_s = time.perf_counter() - max(self._last, self.speaking.end)
        return any(self.finals.values()) and not self.outstanding and quiet_s > _SETTLE_S

    @property
    def overdue(self) -> bool:
        return time.perf_counter() > self.speaking.end + _FORCE_AFTER_S

    def text(self, server: Server) -> str:
        if not any(self.finals.values()):
            raise ServiceError(f"{server.name} gave no final transcript")
        return " ".join(filter(None, self.finals.values()))


class _Paced(Prober[SpeechCase]):
    reuses_connections = False

    def __init__(self, target: Target) -> None:
        self._target = target

    def seconds_to_send(self, case: SpeechCase) -> float:
        return case.seconds


class _Deepgram(_Paced):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        key = find_key(target, DEEPGRAM)
        self.server = Server(target.base_url or DEEPGRAM.url, key and f"Token {key}")
        self._path = "/listen" if self.server.name.rstrip("/").endswith(("/v1", "/listen")) else "/v1/listen"

    async def ask(self, case: SpeechCase, attempt: ProbeAttempt) -> None:
        target, request = self._target, attempt.request
        query = {"model": target.model, "encoding": "linear16", "sample_rate": RATE, "channels": 1}
        query |= {
            "interim_results": True,
            "language": "multi" if target.language == "auto" else target.language,
        }
        headers = trace_headers(request, span_id(request.request_id, operation_key("stt", request.attempt)))
        async with self.server.socket(
            self._path, query | target.parameters, headers, attempt.exchange
        ) as socket:
            heard, closing = _Transcripts(case, attempt), asyncio.Event()
            async with background_tasks(self._speak(socket, heard, attempt, closing)):
                await self._listen(socket, heard, closing)
        _score(heard.text(self.server), case, attempt, target.language)

    async def _speak(
        self, socket: Socket, heard: _Transcripts, attempt: ProbeAttempt, closing: asyncio.Event
    ) -> None:
        async with background_tasks(heard.speaking.send_all(lambda pcm: socket.send_bytes(pcm.tobytes()))):
            await heard.speaking.over.wait()
            if self._target.finalize:
                await socket.send_str(json.dumps({"type": "Finalize"}))
            while not (heard.settled or heard.overdue):
                await asyncio.sleep(_POLL_S)
        # This also flushes whatever the server still holds.
        closing.set()
        attempt.figures["forced"] = not heard.settled
        await socket.send_str(json.dumps({"type": "CloseStream"}))

    async def _listen(self, socket: Socket, heard: _Transcripts, closing: asyncio.Event) -> None:
        while True:
            try:
                text = await receive(socket, self.server.name)
            except ServiceError:
                if closing.is_set() and socket.close_code == 1000:
                    return
                raise
            message = self.server.parsed(text)
            if message.get("type") == "Error":
                raise self.server.reported(message)
            if message.get("type") == "Metadata" and closing.is_set():
                return
            if message.get("type") == "Results":
                words = message["channel"]["alternatives"][0]["transcript"]
                heard.outstanding = bool(words) and not message.get("is_final")
                if message.get("is_final"):
                    heard.final(str(len(heard.finals)), words)
                else:
                    heard.partial(words)


class _Realtime(_Paced):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._client = RealtimeClient(target)
        self.server = self._client.server

    async def ask(self, case: SpeechCase, attempt: ProbeAttempt) -> None:
        target = self._target
        wanted = transcription(str(target.model), target.language)
        wanted["audio"]["input"]["turn_detection"] = None if target.finalize else {"type": "server_vad"}
        query = {"intent": "transcription"}
        async with self._client.session(query, wanted, attempt.request, attempt.exchange, "stt") as session:
            heard = _Transcripts(case, attempt)
            async with background_tasks(
                heard.speaking.send_all(session.send_audio), self._commit(session, heard, attempt)
            ):
                await self._listen(session, heard)
        _score(heard.text(self.server), case, attempt, target.language)

    async def _commit(self, session: RealtimeSession, heard: _Transcripts, attempt: ProbeAttempt) -> None:
        await heard.speaking.over.wait()
        if not self._target.finalize:
            await asyncio.sleep(_FORCE_AFTER_S)
            if heard.finals:
                return
            attempt.figures["forced"] = True
        await session.send("input_audio_buffer.commit")

    async def _listen(self, session: RealtimeSession, heard: _Transcripts) -> None:
        waiting: set[str] = set()
        talking = False
        while not (heard.settled or (heard.finals and heard.overdue and not heard.outstanding)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    event = await session.next_event()
                kind, item = event["type"].rpartition(".")[2], event.get("item_id", "")
                if kind in ("speech_started", "speech_stopped"):
                    talking = kind == "speech_started"
                elif kind == "committed":
                    # Items can be transcribed out of order, so each takes its place now.
                    heard.finals[item] = ""
                    waiting.add(item)
                elif "input_audio_transcription" not in event["type"]:
                    continue
                elif kind == "delta":
                    heard.partial(event["delta"])
                elif kind == "completed":
                    heard.final(item, event["transcript"])
                    waiting.discard(item)
                elif kind == "failed":
                    raise self.server.reported(event["error"])
                heard.outstanding = talking or bool(waiting)
