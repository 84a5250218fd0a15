"""Timing transcription: an upload, or audio paced over a WebSocket."""

import asyncio
from contextlib import aclosing, suppress

from turnscope.core.failure import ServiceError
from turnscope.net.openai.realtime import RealtimeClient, RealtimeSession
from turnscope.net.openai.realtime_events import transcription
from turnscope.net.openai.transcription import TranscriptionClient
from turnscope.probes.deepgram import FluxProber, NovaProber
from turnscope.probes.prober import ProbeAttempt, Prober
from turnscope.probes.speech import SpeechCase, background_tasks
from turnscope.probes.targets import Target
from turnscope.probes.transcripts import FORCE_AFTER_S, POLL_S, PacedProber, Transcripts, score


def stt_prober(target: Target, keep_alive: bool) -> Prober[SpeechCase]:
    if target.protocol == "http":
        return _Upload(target, keep_alive)
    if target.protocol == "openai-realtime":
        return _Realtime(target)
    return FluxProber(target) if target.is_flux else NovaProber(target)


class _Upload(Prober[SpeechCase]):
    """The upload starts when the speech ends, so its whole time is the caller's wait."""

    def __init__(self, target: Target, keep_alive: bool) -> None:
        self._client = TranscriptionClient(target, keep_alive)
        super().__init__(target, self._client)

    async def ask(self, case: SpeechCase, attempt: ProbeAttempt) -> None:
        def on_partial() -> None:
            attempt.note_output()
            attempt.figures.setdefault("first_partial_ms", attempt.read_ms)

        text = await self._client.upload(case.whole(), attempt.request, self.target.language, on_partial)
        attempt.figures["final_ms"] = attempt.figures["total_ms"] = attempt.read_ms
        if not text:
            raise ServiceError(f"{self.server.name} gave an empty transcript")
        score(text, case, attempt, self.target.language)


class _Realtime(PacedProber):
    def __init__(self, target: Target) -> None:
        self._client = RealtimeClient(target)
        super().__init__(target, self._client)

    async def ask(self, case: SpeechCase, attempt: ProbeAttempt) -> None:
        target = self.target
        wanted = transcription(str(target.model), target.language, not target.finalize, target.parameters)
        async with aclosing(await self._client.open_session(wanted, attempt.request, "stt")) as session:
            heard = Transcripts(case, attempt)
            async with background_tasks(
                heard.speaking.send_all(session.send_audio), self._commit(session, heard, attempt)
            ):
                await self._listen(session, heard)
        score(heard.text(self.server), case, attempt, target.language)

    async def _commit(self, session: RealtimeSession, heard: Transcripts, attempt: ProbeAttempt) -> None:
        await heard.speaking.over.wait()
        if not self.target.finalize:
            await asyncio.sleep(FORCE_AFTER_S)
            if heard.finals:
                return
            attempt.figures["forced"] = True
        await session.send("input_audio_buffer.commit")

    async def _listen(self, session: RealtimeSession, heard: Transcripts) -> None:
        waiting: set[str] = set()
        talking = False
        while not (heard.settled or (heard.finals and heard.overdue and not heard.outstanding)):
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_S):
                    event = await session.next_event()
                kind, item = event.type.rpartition(".")[2], event.item_id or ""
                if kind in ("speech_started", "speech_stopped"):
                    talking = kind == "speech_started"
                elif kind == "committed":
                    # Items can be transcribed out of order, so each takes its place now.
                    heard.finals[item] = ""
                    waiting.add(item)
                elif "input_audio_transcription" not in event.type:
                    continue
                elif kind == "delta":
                    heard.partial(event.delta)
                elif kind == "completed":
                    heard.final(item, event.transcript or "")
                    waiting.discard(item)
                elif kind == "failed":
                    raise self.server.reported(event.error)
                heard.outstanding = talking or bool(waiting)
