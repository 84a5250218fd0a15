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
        self._client = (RealtimeSpeechClient if speaks_realtime(target) else SpeechClient)(target, keep_alive)
        super().__init__(target, self._client)

    async def ask(self, case: Prompt, attempt: ProbeAttempt) -> None:
        player, blocks = Player(), self._client.speak(case.text, attempt.request)
        async with aclosing(blocks):
            async for audio in blocks:
                attempt.note_output()
                player.add(attempt.read_ms, audio)
                attempt.figures["ttfb_ms"] = player.first_block_ms
                if player.audio_ms > _MAX_MS:
                    raise ServiceError(f"{self.server.name} sent over an hour of audio")
        if player.first_audible_ms is None or player.first_block_ms is None:
            raise ServiceError(f"{self.server.name} sent nothing audible")
        total_ms = attempt.read_ms
        attempt.figures.update(
            player.figures,
            first_audible_ms=player.first_audible_ms,
            total_ms=total_ms,
            real_time_factor=round(total_ms / player.audio_ms, 4),
            buffered=player.audio_ms > _LONG_MS and total_ms - player.first_block_ms < _AT_ONCE * total_ms,
        )
