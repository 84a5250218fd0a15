"""Smart Turn, a model that hears whether a turn has ended."""

import numpy as np

from turnscope.core import compat
from turnscope.core.audio_format import RATE, Audio
from turnscope.pipeline.model_scheduler import ModelScheduler, Priority

SMART_TURN_SAMPLES = 8 * RATE


class SmartTurn:
    """Pipecat's Smart Turn model, on audio that we cut by sample count rather than by the clock."""

    def __init__(self, scheduler: ModelScheduler, threads: int) -> None:
        from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3

        self._scheduler = scheduler
        self._analyzer = LocalSmartTurnAnalyzerV3(sample_rate=RATE, cpu_count=threads)
        self.predict(np.zeros(RATE, np.float32))

    def predict(self, audio: Audio) -> float:
        return compat.smart_turn_probability(self._analyzer, audio)

    async def completeness(self, audio: Audio) -> float:
        return await self._scheduler.run(lambda: self.predict(audio), Priority.DECISION)
