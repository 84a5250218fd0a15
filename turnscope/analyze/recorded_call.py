"""Measuring a call that was recorded elsewhere. No pipeline runs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from turnscope.analyze.alignment import Interleaving, interleaving
from turnscope.analyze.speakers import Speakers, SpeakerSeparator
from turnscope.analyze.swapped_sides import first_words_ms, signs_of_swapping
from turnscope.analyze.words import Transcriber, with_words, words_by_side
from turnscope.audio_fixtures.spool import Spool
from turnscope.core.audio_format import AUDIBLE_DBFS, SAMPLES_PER_MS, Audio, Pcm, to_pcm
from turnscope.core.errors import InputError
from turnscope.instrumentation.detection import silero
from turnscope.instrumentation.detection.caller_listener import listen_to
from turnscope.instrumentation.detection.caller_side import (
    CallerSide,
    audible_level,
    frame_levels,
    share_within,
)
from turnscope.instrumentation.detection.echo import EchoSuppressor
from turnscope.instrumentation.detection.frame_features import STEP
from turnscope.instrumentation.detection.recording_marks import call_marks, phrases_of
from turnscope.instrumentation.detection.sound_finder import sounds_in
from turnscope.instrumentation.detection.sounds import PHRASE_GAP_MS, Sound
from turnscope.instrumentation.detection.speech_edges import Segment, group_turns
from turnscope.instrumentation.detection.turn_grouping import callers_phrases
from turnscope.instrumentation.marks.kinds import CallEnd, Doubt, Mark

# Lossy coding and unequal gain leave two copies of one signal at least this alike.
_SAME_SIGNAL = 0.9
_SILENT_DBFS = AUDIBLE_DBFS - 30
# An agent whose side is quieter than this was recorded low, and is not held to the usual audible level.
_QUIET_DBFS = -28

CHANNEL_FLAG = "--caller-channel right, or left if the caller is there"
UNSURE_SIDES = "The sides may be swapped, in which case this wait is the caller's and not the agent's."
UNSURE_LABELS = "The labels cover the agent's speech too, and all of them were taken for the caller's."


class RecordedCall:
    """Load it with `load` or `load_mono`, then ask for its `marks`."""

    def __init__(self, sides_flag: str | None = CHANNEL_FLAG) -> None:
        """`sides_flag` is how the user can say who is who. If they have, it is None, and that stands."""
        self._sides_flag = sides_flag
        # Reasons to doubt every turn.
        self.doubts: list[str] = []
        # What the user may need to act on, and what a reader of the figures must know.
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._caller, self._agent = Spool(), Spool()
        self._spools = [self._caller, self._agent]
        self._speakers: Speakers | None = None
        self._by_loudness = self._echo = False

    @property
    def length_ms(self) -> float:
        return self._caller.length / SAMPLES_PER_MS

    def close(self) -> None:
        for spool in self._spools:
            spool.close()

    def load(self, blocks: Iterable[Audio]) -> None:
        products = np.zeros((2, 2))
        for block in blocks:
            self._caller.append(block[:, 0])
            self._agent.append(block[:, 1])
            centred = block - block.mean(axis=0)
            products += centred.T @ centred
        if abs(products[0, 1]) > _SAME_SIGNAL * np.sqrt(products[0, 0] * products[1, 1]):
            raise InputError(
                "Both sides hold the same audio: the voices were mixed. Add --mono to tell them apart by "
                "their sound, or export the call with a side on each channel, or as two files."
            )

    def load_mono(
        self, blocks: Iterable[Audio], separator: SpeakerSeparator, agent_first: bool = True
    ) -> None:
        """Gives each side the stretches that hold its voice. The agent gets the rest too."""
        mixed = self._new_spool()
        for block in blocks:
            mixed.append(block)
        speakers = self._speakers = separator.separate(mixed, agent_first)
        position = 0
        for block in mixed.blocks():
            own = speakers.is_callers(position, len(block))
            self._caller.append(np.where(own, block, np.float32(0)))
            self._agent.append(np.where(own, np.float32(0), block))
            position += len(block)
        which, other = ("first", "caller") if agent_first else ("second", "agent")
        self.notes += [
            f"The {which} voice, heard from {first_words_ms(speakers.agent) / 1000:.1f} s, was taken for the "
            f"agent's. To swap the two, give --first-voice {other}.",
        ]

    def stereo(self) -> Iterator[Pcm]:
        for sides in zip(self._caller.blocks(), self._agent.blocks(), strict=True):
            yield to_pcm(np.stack(sides, axis=1))

    def marks(self, labelled: Sequence[Segment] = (), transcribe: Transcriber | None = None) -> list[Mark]:
        if labelled and labelled[-1].end_ms > self.length_ms + 50:
            raise InputError(
                "The label file runs past the end of the recording. Give times in seconds, for this file."
            )
        sounds, caller, (caller_audio, agent_audio) = self._heard
        agent = phrases_of(sounds)
        if labelled:
            self._check_labels(labelled, caller.speech, agent)
            caller = caller.corrected(labelled)
        elif self._by_loudness:
            self.warnings.append("The caller's side holds no speech, so its edges come from loudness alone.")
        marks = call_marks(caller, sounds, "labels" if labelled else "auto")
        marks = sorted(
            [*(self._speakers.doubts if self._speakers else ()), *marks], key=lambda one: one.at_ms
        )
        marks.append(CallEnd(at_ms=max([self.length_ms, *(one.end_ms for one in caller.speech)])))
        if transcribe:
            marks = with_words(marks, transcribe, (caller_audio, caller.speech), (agent_audio, agent))
        spoken = any(sound.kind == "speech" for sound in sounds)
        if not agent:
            self.warnings.append("No speech was found on the agent's side. Check the channels.")
        elif self._sides_flag and spoken and not (labelled or caller.keys):
            self._check_sides(caller.speech, agent, marks)
        return [*(Doubt(at_ms=0, until_ms=marks[-1].at_ms, reason=one) for one in self.doubts), *marks]

    def callers_speech(self) -> Sequence[Segment]:
        return self._heard[1].speech

    def interleaving(self) -> Interleaving:
        sounds, caller, _ = self._heard
        return interleaving(callers_phrases(caller), phrases_of(sounds), self._echo)

    def _new_spool(self) -> Spool:
        self._spools.append(Spool())
        return self._spools[-1]

    @cached_property
    def _heard(self) -> tuple[list[Sound], CallerSide, tuple[Spool, Spool]]:
        """The agent's sounds, the caller's side, and the audio of both without echo."""
        caller_levels, agent_levels = _levels(self._caller, "caller"), _levels(self._agent, "agent")
        if speakers := self._speakers:
            return speakers.agents_sounds(), CallerSide(speakers.caller), (self._caller, self._agent)
        caller = self._without_echo(self._caller, self._agent, "agent", "caller")
        agent = self._without_echo(self._agent, self._caller, "caller", "agent")
        quiet = agent_levels.max() < _QUIET_DBFS
        sounds = sounds_in(agent.blocks(), audible_level(agent_levels) if quiet else AUDIBLE_DBFS)
        listener = listen_to(caller.blocks, caller_levels)
        side = listener.side(phrases_of(sounds))
        self._by_loudness = not (side.speech or side.keys)
        if self._by_loudness:
            side = CallerSide([Segment(sound.start_ms, sound.end_ms) for sound in listener.sounds])
        return sounds, side, (caller, agent)

    def _without_echo(self, own: Spool, other: Spool, source: str, side: str) -> Spool:
        suppressor = EchoSuppressor()

        def cleaned() -> Iterator[Audio]:
            blocks = (silero.in_whole(spool.blocks(), STEP) for spool in (own, other))
            return map(suppressor.clean, *blocks)

        for _ in cleaned():
            pass
        if not (warning := suppressor.warning(source, side)):
            return own
        self.warnings.append(warning)
        self._echo = True
        clean = self._new_spool()
        for block in cleaned():
            clean.append(block)
        return clean

    def _check_labels(
        self, labelled: Sequence[Segment], caller: Sequence[Segment], agent: Sequence[Segment]
    ) -> None:
        labels, heard = group_turns(labelled, PHRASE_GAP_MS), group_turns(caller, PHRASE_GAP_MS)
        # A label is right to cover what the caller talked over.
        covered = [share_within(one, labels) > 0.7 and share_within(one, heard) < 0.5 for one in agent]
        if sum(covered) <= len(covered) / 2:
            return
        if self._sides_flag:
            raise InputError(
                "The label file covers the agent's speech too, and every label would be taken for the "
                "caller's. Label the caller's side alone, as `turnscope label` does, or remove the file. "
                f"To use it as it is, say who is who with {self._sides_flag}."
            )
        self.doubts.append(UNSURE_LABELS)

    def _check_sides(
        self, caller: Sequence[Segment], agent: Sequence[Segment], marks: Sequence[Mark]
    ) -> None:
        signs, clear = signs_of_swapping(group_turns(caller, PHRASE_GAP_MS), agent, *words_by_side(marks))
        message = f"the one taken for the caller {', '.join(signs)}. Say who is who with {self._sides_flag}."
        if clear:
            raise InputError(f"The sides look swapped: {message}")
        if signs:
            self.warnings.append(f"The sides may be swapped: {message}")
            self.doubts.append(UNSURE_SIDES)


def _levels(side: Spool, name: str) -> Audio:
    levels = frame_levels(side.blocks())
    if levels.max(initial=-200) < _SILENT_DBFS:
        raise InputError(
            f"The {name}'s side is silent, so there is nothing to time. If it is only quiet, raise its "
            "level. Otherwise choose with --caller-channel and --agent-channel, or add --mono if one channel "
            "holds both sides."
        )
    return levels
