"""Measuring a call that was recorded elsewhere. No pipeline runs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from turnscope.audio_fixtures.spool import Spool
from turnscope.core.audio_format import AUDIBLE_DBFS, SAMPLES_PER_MS, WINDOW, Audio, Pcm, to_pcm, window_dbfs
from turnscope.core.errors import InputError
from turnscope.instrumentation.detection import recording_marks, silero
from turnscope.instrumentation.detection.speech_edges import Segment, find_speech, rough_segments
from turnscope.instrumentation.marks.kinds import Mark

# Lossy coding and unequal gain leave two copies of one signal at least this alike.
_SAME_SIGNAL = 0.9
_MARGIN = 200 * SAMPLES_PER_MS


class RecordedCall:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._caller, self._agent = Spool(), Spool()

    def close(self) -> None:
        self._caller.close()
        self._agent.close()

    def load(self, blocks: Iterable[Audio]) -> None:
        products = np.zeros((2, 2))
        for block in blocks:
            self._caller.append(block[:, 0])
            self._agent.append(block[:, 1])
            centred = block - block.mean(axis=0)
            products += centred.T @ centred
        if abs(products[0, 1]) > _SAME_SIGNAL * np.sqrt(products[0, 0] * products[1, 1]):
            raise InputError(
                "Both sides hold the same audio: the voices were mixed, so they cannot be told apart. "
                "Export the call with the caller and the agent on separate channels, or as two files."
            )

    def stereo(self) -> Iterator[Pcm]:
        for sides in zip(self._caller.blocks(), self._agent.blocks(), strict=True):
            yield to_pcm(np.stack(sides, axis=1))

    def marks(self, labelled: Sequence[Segment] = ()) -> list[Mark]:
        caller, agent = _levels(self._caller), _levels(self._agent)
        for side, levels in (("caller", caller), ("agent", agent)):
            if levels.max(initial=-200) < AUDIBLE_DBFS - (30 if side == "caller" else 0):
                raise InputError(
                    f"The {side}'s side is silent, so there is nothing to time. If it is only quiet, "
                    "raise its level; otherwise choose with --caller-channel and --agent-channel."
                )
        echo, crosstalk = recording_marks.bleed(caller, agent), recording_marks.bleed(agent, caller)
        if echo.any() or crosstalk.any():
            self.warnings.append(
                "One side can be heard on the other. Quiet speech under that echo is missed."
            )
        speech = labelled or find_speech(lambda: self._caller_without(echo))
        if not speech:
            speech = recording_marks.audible_stretches(caller)
            self.warnings.append("The caller's side holds no speech, so its edges come from loudness alone.")
        stretches = recording_marks.audible_stretches(
            np.where(crosstalk, recording_marks.noise_floor(agent), agent)
        )
        replies = recording_marks.without_noises(stretches, self._agent_speaks)
        length_ms = self._caller.length / SAMPLES_PER_MS
        if labelled and labelled[-1].end_ms > length_ms + 50:
            raise InputError(
                "The label file runs past the end of the recording. Give times in seconds, for this file."
            )
        end_ms = max([length_ms, *(one.end_ms for one in speech)])
        return recording_marks.call_marks(speech, replies, "labels" if labelled else "auto", end_ms)

    def _caller_without(self, echo: NDArray[np.bool_]) -> Iterator[Audio]:
        position = 0
        for block in silero.in_whole(self._caller.blocks(), WINDOW):
            count = len(block) // WINDOW
            yield np.where(np.repeat(echo[position : position + count], WINDOW), np.float32(0), block)
            position += count

    def _agent_speaks(self, stretch: Segment) -> bool:
        start = max(round(stretch.start_ms) * SAMPLES_PER_MS - _MARGIN, 0)
        end = round(min(stretch.end_ms, stretch.start_ms + 3000)) * SAMPLES_PER_MS + _MARGIN
        return bool(rough_segments(silero.probabilities([self._agent.read(start, end)])))


def _levels(side: Spool) -> Audio:
    """Each window's level, less any constant offset, which some recorders add and nobody hears."""
    blocks = silero.in_whole((block - np.median(block[::16]) for block in side.blocks()), WINDOW)
    return np.concatenate([np.zeros(0, np.float32), *map(window_dbfs, blocks)])
