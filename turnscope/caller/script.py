"""Entries made ready to play: audio at the call's rate, with its speech edges, before the clock starts."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from turnscope.audio_fixtures.audio import file_details, read_left, read_mono_blocks
from turnscope.audio_fixtures.labels import label_file, labels_for
from turnscope.audio_fixtures.scenario import Clip, Entry, Excerpt, ScenarioEntry
from turnscope.audio_fixtures.spool import Spool
from turnscope.core.audio_format import RATE, SAMPLES_PER_MS, Audio
from turnscope.core.errors import InputError
from turnscope.core.process import usable_cores
from turnscope.instrumentation.detection.speech_edges import Segment, find_speech, group_turns
from turnscope.instrumentation.marks.kinds import Edges, Expectation

# The most that is played before a turn's speech, and after it.
_MARGIN_MS = 2000
# Speech that peaks below this is raised to it, as any microphone's gain control would.
_QUIET_PEAK = 0.1
_LABEL_SLACK_MS = 50


@dataclass(frozen=True)
class Cue:
    """One thing that the caller says. Positions are samples in the script's spool."""

    start: int
    onset: int
    speech_end: int
    end: int
    edges: Edges
    source: str
    text: str | None = None
    barge_in_after_ms: float | None = None
    expect: Expectation | None = None
    gain: float = 1.0
    resets_context: bool = False
    # For one cut from a stored call: add this to a position in the spool to get its place in that call.
    stored_shift: int | None = None


def caller_voice(voice: str) -> Callable[[str], Audio]:
    """Speaks entries that have only text. The voice is fetched only if there is one."""

    @functools.cache
    def load() -> Callable[[str], Audio]:
        import onnxruntime

        from turnscope.pipeline.providers.local.models.piper_voices import voice_folder
        from turnscope.pipeline.providers.local.piper import PiperSynthesizer

        # Piper draws random noise, and a scenario must sound the same in every run.
        onnxruntime.set_seed(3)
        return PiperSynthesizer(voice_folder(voice), usable_cores()).say

    return lambda text: load()(text)


class Script:
    def __init__(self) -> None:
        self.cues: list[Cue] = []
        self.warnings: list[str] = []
        self.spool = Spool()
        self._files: list[Path] = []

    @property
    def inputs(self) -> list[dict[str, str]]:
        return [file_details(path) for path in dict.fromkeys(self._files)]

    @functools.cached_property
    def speech_rms(self) -> float:
        """The usual level of the speech, as it is played."""
        pieces = [
            (cue, self.spool.read(cue.onset, min(cue.speech_end, cue.onset + 30 * RATE))) for cue in self.cues
        ]
        return float(np.median([audio.std() * cue.gain for cue, audio in pieces if len(audio)] or [0.0]))

    def close(self) -> None:
        self.spool.close()

    def repeated(self, times: int) -> Iterator[Cue]:
        for repeat in range(times):
            for index, cue in enumerate(self.cues):
                yield replace(cue, resets_context=cue.resets_context or (repeat > 0 and index == 0))

    def add_all(self, entries: Sequence[Entry], synthesize: Callable[[str], Audio]) -> None:
        """Files first, so that a bad one is reported before a voice is loaded."""
        cues: dict[int, list[Cue]] = {}
        for index, entry in sorted(enumerate(entries), key=lambda pair: pair[1].audio is None):
            if entry.audio:
                cues[index] = self._add_file(entry, entry.audio)
            else:
                silence = np.zeros(RATE // 5, np.float32)
                cues[index] = self._add_audio(
                    entry, [silence, synthesize(entry.text or ""), silence], "synthesized"
                )
        self._files += [entry.scenario for entry in entries if isinstance(entry, ScenarioEntry)]
        self.cues += [cue for index in sorted(cues) for cue in cues[index]]
        if not self.cues:
            raise InputError("None of the files holds speech. Check the recordings, or label their speech.")

    def _add_file(self, entry: Entry, path: Path) -> list[Cue]:
        self._files.append(path)
        if isinstance(entry, Excerpt):
            shift = round(entry.span[0] * RATE) - self.spool.length
            (cue,) = self._add_audio(entry, [read_left(path, *entry.span)], str(path))
            source = entry.source or f"{path.parent.resolve().name} at {entry.span[0]:.1f} s"
            return [
                replace(
                    cue,
                    source=source,
                    edges=entry.edges,
                    resets_context=entry.resets_context,
                    stored_shift=shift,
                )
            ]
        labels = [] if entry.speech else labels_for(path)
        if labels and (beside := label_file(path)):
            self._files.append(beside)
        segments = [Segment(label.start_s * 1000, label.end_s * 1000, label.text) for label in labels]
        cues = self._add_audio(entry, read_mono_blocks(path, RATE), str(path), segments)
        return [replace(cue, source=path.name) for cue in cues]

    def _add_audio(
        self, entry: Entry, blocks: Iterable[Audio], source: str, labelled: Sequence[Segment] = ()
    ) -> list[Cue]:
        start = self.spool.length
        for block in blocks:
            self.spool.append(block)
        length_ms = (self.spool.length - start) / SAMPLES_PER_MS
        if entry.speech:
            labelled = [Segment(entry.speech[0] * 1000, entry.speech[1] * 1000)]
        if any(segment.end_ms > length_ms + _LABEL_SLACK_MS for segment in labelled):
            raise InputError(
                f"The speech labelled in {source} runs past its end at {length_ms / 1000:.2f} s. "
                "Give times in seconds, for this file."
            )
        segments = labelled or find_speech(lambda: self.spool.blocks(start))
        if not segments:
            return self._without_speech(entry, source)
        turns = group_turns(segments) if isinstance(entry, Clip) else group_turns(segments, float("inf"))
        bounds = [
            0.0,
            *((a.end_ms + b.start_ms) / 2 for a, b in pairwise(turns)),
            length_ms,
        ]

        def position(ms: float) -> int:
            return start + round(min(ms, length_ms) * SAMPLES_PER_MS)

        cues = []
        for turn, earliest_ms, latest_ms in zip(turns, bounds, bounds[1:], strict=False):
            onset, speech_end = position(turn.start_ms), position(turn.end_ms)
            peak = max(
                (float(np.abs(block).max()) for block in self.spool.blocks(onset, speech_end)), default=0.0
            )
            cues.append(
                Cue(
                    start=position(max(earliest_ms, turn.start_ms - _MARGIN_MS)),
                    onset=onset,
                    speech_end=speech_end,
                    end=position(min(latest_ms, turn.end_ms + _MARGIN_MS)),
                    edges="labels" if labelled else "auto",
                    source=source,
                    text=entry.text or turn.text or None,
                    barge_in_after_ms=entry.barge_in_after_ms,
                    expect=entry.expect or (None if entry.barge_in_after_ms is None else "interrupt"),
                    gain=_QUIET_PEAK / peak if isinstance(entry, Clip) and 0 < peak < _QUIET_PEAK else 1.0,
                )
            )
        return cues

    def _without_speech(self, entry: Entry, source: str) -> list[Cue]:
        if isinstance(entry, Clip) and entry.optional:
            self.warnings.append(f"Passed over {source}: no speech was found in it.")
            return []
        raise InputError(
            f"No speech was found in {source}. If it has some, or is a cough to be played, give its times: "
            "`speech = [onset, end]` in a scenario, or an Audacity label file of the same name."
        )
