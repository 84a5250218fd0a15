"""Timing a speech-to-speech model, from the end of the speech to the first audible sample."""

import time
from contextlib import aclosing

from turnscope.core.audio_format import RATE, to_audio
from turnscope.core.dialogue import SYSTEM_PROMPT
from turnscope.core.failure import ServiceError
from turnscope.core.resampling import Resampler
from turnscope.net.openai.realtime import RealtimeClient, RealtimeSession
from turnscope.net.openai.realtime_events import (
    AUDIO,
    AUDIO_TRANSCRIPT,
    WIRE_RATE,
    conversation,
)
from turnscope.probes.player import Player
from turnscope.probes.prober import ProbeAttempt
from turnscope.probes.speech import Speaking, SpeechCase, background_tasks
from turnscope.probes.targets import Target
from turnscope.probes.transcripts import PacedProber


class RealtimeProber(PacedProber):
    """Times replies, each in a session of its own, so that no context builds up."""

    def __init__(self, target: Target, keep_alive: bool) -> None:
        self._wanted = conversation(SYSTEM_PROMPT, target.voice, "")
        self._client = RealtimeClient(target)
        super().__init__(target, self._client)

    async def ask(self, case: SpeechCase, attempt: ProbeAttempt) -> None:
        async with aclosing(
            await self._client.open_session(self._wanted, attempt.request, "model")
        ) as session:
            speaking = Speaking(case)
            async with background_tasks(speaking.send_all(session.send_audio)):
                await self._listen(session, speaking, attempt)

    async def _listen(self, session: RealtimeSession, speaking: Speaking, attempt: ProbeAttempt) -> None:
        figures = attempt.figures
        player, resampler, text = Player(), Resampler(WIRE_RATE, RATE), ""
        figures["early_replies"] = 0
        while True:
            event = await session.next_event()
            now_ms = speaking.ms_since_end(time.perf_counter())
            if event.type == "input_audio_buffer.speech_stopped":
                figures["vad_ms"] = now_ms
            elif event.type == AUDIO:
                attempt.note_output()
                player.add(now_ms, to_audio(resampler.feed(event.audio)))
            elif event.type == AUDIO_TRANSCRIPT:
                text += event.delta
            elif event.type == "response.done":
                if failure := event.response.failure:
                    raise self.server.reported(failure)
                audible_ms, cancelled = player.first_audible_ms, event.response.status == "cancelled"
                if audible_ms is not None and audible_ms >= 0 and not cancelled:
                    figures.update(
                        player.figures, ttfb_ms=player.first_block_ms, latency_ms=audible_ms, text=text
                    )
                    return
                if audible_ms is None and now_ms >= 0 and not cancelled:
                    raise ServiceError(f"{self.server.name} answered with nothing audible")
                figures["early_replies"] += audible_ms is not None and audible_ms < 0
                player, resampler, text = Player(), Resampler(WIRE_RATE, RATE), ""
