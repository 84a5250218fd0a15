"""Timing speech synthesis."""

from contextlib import aclosing

from turnscope.core.failure import ServiceError
from turnscope.net.openai.realtime_speech import RealtimeSpeechClient, speaks_realtime
from turnscope.net.openai.speech import SpeechClient
from turnscope.probes.player import Player
from turnscope.probes.prober import ProbeAttempt, Prober
from turnscope.probes.prompts import Prompt
from turnscope.probes.targets import Target

# Audio this long, which all came in this share of the wait for it, was not streamed.
_LONG_MS, _AT_ONCE = 2000, 0.05
# Past this a server is not going to stop.
_MAX_MS = 3_600_000


class TtsProber(Prober[Prompt]):
    def __init__(self, target: Target, keep_alive: bool) -> None:
        self._target = target
        self._client: RealtimeSpeechClient | SpeechClient
        if speaks_realtime(target):
            self._client = RealtimeSpeechClient(target, target.voice, keep_alive)
        else:
            self._client = SpeechClient(target, keep_alive)
        self.server = self._client.server

    async def connect_ahead(self) -> None:
        await self._client.connect_ahead()

    async def close(self) -> None:
        await self._client.close()

    async def ask(self, case: Prompt, attempt: ProbeAttempt) -> None:
        player, exchange, target = Player(), attempt.exchange, self._target
        if isinstance(self._client, SpeechClient):
            blocks = self._client.synthesize(
                case.text, attempt.request, exchange, target.voice, target.sample_rate
            )
        else:
            blocks = self._client.synthesize(case.text, attempt.request, exchange)
        async with aclosing(blocks):
            async for audio in blocks:
                attempt.note_output()
                player.add(attempt.ms(exchange.read_at), audio)
                attempt.figures["ttfb_ms"] = player.first_block_ms
                if player.audio_ms > _MAX_MS:
                    raise ServiceError(f"{self.server.name} sent over an hour of audio")
        if player.first_audible_ms is None or player.first_block_ms is None:
            raise ServiceError(f"{self.server.name} sent nothing audible")
        total_ms = attempt.ms(exchange.read_at)
        attempt.figures.update(
            player.figures,
            first_audible_ms=player.first_audible_ms,
            total_ms=total_ms,
            real_time_factor=round(total_ms / player.audio_ms, 4),
            buffered=player.audio_ms > _LONG_MS and total_ms - player.first_block_ms < _AT_ONCE * total_ms,
        )
