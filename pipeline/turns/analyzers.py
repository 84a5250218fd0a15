"""Models that hear whether a turn has ended: Smart Turn, or any of Pipecat's turn analyzers."""

import asyncio
from functools import partial

import numpy as np
from pipecat.audio.turn.base_turn_analyzer import BaseTurnAnalyzer, EndOfTurnState

from turnscope.core import compat
from turnscope.core.audio_format import FRAME, RATE, SAMPLES_PER_MS, Pcm, to_pcm
from turnscope.core.errors import InputError
from turnscope.core.failure import ServiceError
from turnscope.core.imports import import_named
from turnscope.pipeline.model_scheduler import ModelScheduler, Priority
from turnscope.pipeline.turns.signals import TurnSoFar

ANALYZED_SAMPLES = 8 * RATE
# An analyzer is given this much of the audio before the speech.
LEAD_IN_MS = 500


class SmartTurn:
    """Pipecat's Smart Turn model, on audio that we cut by sample count rather than by the clock."""

    def __init__(self, scheduler: ModelScheduler, threads: int) -> None:
        from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3

        self._scheduler = scheduler
        self._analyzer = LocalSmartTurnAnalyzerV3(sample_rate=RATE, cpu_count=threads)
        compat.smart_turn_probability(self._analyzer, np.zeros(RATE, np.float32))

    async def probability(self, turn: TurnSoFar) -> float:
        predict = partial(compat.smart_turn_probability, self._analyzer, await turn.audio())
        return await self._scheduler.run(predict, Priority.DECISION)

    async def close(self) -> None:
        await self._analyzer.cleanup()


class PipecatAnalyzer:
    """Any of Pipecat's turn analyzers. It is given each turn afresh, so calls can share it."""

    def __init__(self, path: str, silence_ms: float) -> None:
        try:
            analyzer = import_named(path)()
        except Exception as error:  # Pipecat raises a bare Exception for a missing extra.
            raise InputError(
                f"turn.analyzer {path} cannot be loaded: {error}. Give smart-turn, off, or the import path "
                "of a Pipecat turn analyzer that takes no arguments, or of a function that makes one."
            ) from None
        if not isinstance(analyzer, BaseTurnAnalyzer):
            raise InputError(f"turn.analyzer {path} is not a Pipecat BaseTurnAnalyzer. Name one that is.")
        analyzer.set_sample_rate(RATE)
        self._analyzer = analyzer
        self._silence = round(silence_ms * SAMPLES_PER_MS)
        self._in_use = asyncio.Lock()

    async def probability(self, turn: TurnSoFar) -> float:
        pcm = to_pcm(await turn.audio())
        try:
            async with self._in_use:
                probability = await self._analyze(pcm)
        except Exception as error:  # It is the user's code.
            raise ServiceError(f"turn.analyzer failed with {error!r}", "exception") from error
        if not 0 <= probability <= 1:
            raise ServiceError(f"turn.analyzer gave {probability}, which is no probability")
        return probability

    async def _analyze(self, pcm: Pcm) -> float:
        self._analyzer.clear()
        for at in range(0, len(pcm), FRAME):
            speech = at < len(pcm) - self._silence
            state = self._analyzer.append_audio(pcm[at : at + FRAME].tobytes(), speech)
            if state is EndOfTurnState.COMPLETE and not speech:
                return 1.0
            # An analyzer that streams works as it is fed, and the call's audio must not wait for that.
            await asyncio.sleep(0)
        state, metrics = await self._analyzer.analyze_end_of_turn()
        return float(getattr(metrics, "probability", state is EndOfTurnState.COMPLETE))

    async def close(self) -> None:
        await self._analyzer.cleanup()
