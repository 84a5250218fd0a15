"""Listening to the caller's side, of a call as it goes or of a file. No clock and no I/O."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from turnscope.core.audio_format import AUDIBLE_DBFS, SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection import silero
from turnscope.instrumentation.detection.caller_side import (
    LEVEL_MS,
    CallerSide,
    audible_level,
    combined_speech,
    frame_levels,
    own_speech,
    peak_dbfs,
    share_within,
)
from turnscope.instrumentation.detection.frame_features import STEP, STEP_MS
from turnscope.instrumentation.detection.key_presses import key_presses
from turnscope.instrumentation.detection.sound_finder import SoundFinder
from turnscope.instrumentation.detection.sounds import PHRASE_GAP_MS, Sound
from turnscope.instrumentation.detection.speech_edges import Segment, SpeechFinder, group_turns, loud_peak

# Without this, a call's first quiet seconds would be amplified until a far voice passed for the caller's.
_MIN_PEAK = 0.1
_MAX_KEYS_MS = 60_000
_KEY_MARGIN_MS = 30
# An edge is final once this much has followed it.
_SETTLED_MS = 400
# A sound that is still going on may yet prove a word or a key press, until it has lasted this long.
_UNDECIDED_MS = 3000


class CallerListener:
    """Keeps what its two detectors made of the audio, and of the audio itself only a sound that goes on."""

    def __init__(self, audible_dbfs: float = AUDIBLE_DBFS, peak: float = _MIN_PEAK) -> None:
        self.sounds: list[Sound] = []
        self.forgotten_ms = 0
        self._finder, self._speech = SoundFinder(audible_dbfs), SpeechFinder(peak)
        self._levels = np.zeros(0, np.float32)
        self._going_on: list[Sound] = []
        self._keys: list[Segment] = []
        self._steps: deque[Audio] = deque(maxlen=_MAX_KEYS_MS // STEP_MS)
        # The peaks of the phrases that were forgotten, which still say how loud this caller is.
        self._peaks: deque[float] = deque(maxlen=200)

    @property
    def settled_ms(self) -> float:
        """What was heard before this time will not be judged otherwise."""
        undecided = (one.start_ms for one in self._going_on if one.length_ms < _UNDECIDED_MS)
        return min([self._finder.now_ms - _SETTLED_MS, *undecided])

    def hear(self, audio: Audio) -> None:
        """Takes whole steps. Only the last audio of all may be less."""
        self._speech.hear(audio)
        self._levels = np.concatenate([self._levels, frame_levels([audio])])
        self._find_sounds(audio)

    def finish(self) -> None:
        self._find_sounds(np.zeros(3 * STEP, np.float32))

    def side(self, agent: Sequence[Segment] | None) -> CallerSide:
        """Judges all that is not forgotten. `agent` is where the other side talks, if that is known."""
        by_ms = self.forgotten_ms
        other = [Segment(0, float("inf"))] if agent is None else [one.moved(-by_ms) for one in agent]
        side = own_speech(*self._candidates(), self._levels, other, self._peaks)
        unsure = [(one.moved(by_ms), reason) for one, reason in side.unsure]
        return CallerSide([one.moved(by_ms) for one in side.speech], list(self._keys), unsure)

    def forget(self, before_ms: float) -> None:
        dropped_ms = int(before_ms - self.forgotten_ms) // STEP_MS * STEP_MS
        if dropped_ms <= 0:
            return
        phrases = group_turns(self._candidates()[0], PHRASE_GAP_MS)
        self._peaks.extend(peak_dbfs(self._levels, one) for one in phrases if one.end_ms <= dropped_ms)
        self.forgotten_ms += dropped_ms
        self._speech.forget(dropped_ms)
        self._levels = self._levels[dropped_ms // LEVEL_MS :]
        self.sounds = [one for one in self.sounds if one.end_ms > self.forgotten_ms]
        self._keys = [one for one in self._keys if one.end_ms > self.forgotten_ms]

    def _candidates(self) -> tuple[list[Segment], list[Sound]]:
        """What either detector takes for speech, and every sound, timed from where the levels start."""
        by_ms = self.forgotten_ms
        sounds = [
            replace(
                one,
                start_ms=max(one.start_ms - by_ms, 0),
                end_ms=one.end_ms - by_ms,
                vowels_end_ms=one.vowels_end_ms - by_ms,
            )
            for one in (*self.sounds, *self._going_on)
        ]
        dialling = group_turns(self._keys, PHRASE_GAP_MS)
        found = [one for one in self._speech.found() if share_within(one.moved(by_ms), dialling) < 0.3]
        return combined_speech(found, sounds, self._levels), sounds

    def _find_sounds(self, audio: Audio) -> None:
        for step in (step for block in silero.in_whole([audio], STEP) for step in block.reshape(-1, STEP)):
            self._steps.append(step)
            found = self._finder.step(step)
            self._going_on = [one for one in found if not one.ended]
            for sound in (one for one in found if one.ended):
                self.sounds.append(sound)
                self._keys += [] if sound.kind == "speech" else self._presses(sound)
            while len(self._steps) > 2 and not self._finder.undecided:
                self._steps.popleft()

    def _presses(self, sound: Sound) -> list[Segment]:
        kept_ms = round(self._finder.now_ms) - len(self._steps) * STEP_MS
        start_ms = max(round(sound.start_ms) - _KEY_MARGIN_MS, kept_ms)
        first, last = (max(ms - kept_ms, 0) for ms in (start_ms, round(sound.end_ms) + _KEY_MARGIN_MS))
        return key_presses(
            np.concatenate(self._steps)[first * SAMPLES_PER_MS : last * SAMPLES_PER_MS], start_ms
        )


def listen_to(read: Callable[[], Iterable[Audio]], levels: Audio | None = None) -> CallerListener:
    """A listener that has heard a whole file, and knew how loud it is. `levels` are its frames'."""
    levels = frame_levels(read()) if levels is None else levels
    listener = CallerListener(audible_level(levels) if len(levels) else AUDIBLE_DBFS, loud_peak(read()))
    for block in silero.in_whole(read(), STEP, padded=False):
        listener.hear(block)
    listener.finish()
    return listener
