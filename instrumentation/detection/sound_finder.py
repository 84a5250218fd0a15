"""Finding the sounds on one side of a call, and telling speech from the rest. No clock and no I/O."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, takewhile
from typing import Literal

import numpy as np

from turnscope.core.audio_format import AUDIBLE_DBFS, WINDOW_MS, Audio, window_dbfs
from turnscope.instrumentation.detection import silero
from turnscope.instrumentation.detection.frame_features import STEP, STEP_MS, FrameAnalyzer, FrameFeatures

# "voice" has a gliding pitch, but Silero hears no speech in it: a mangled word, or the simulated voice.
SoundKind = Literal["speech", "voice", "tone", "music", "noise"]

# Shorter gaps are within a phrase, or within one run of typing or ringing.
PHRASE_GAP_MS = 300
_OVER_FLOOR_DB = 6
_HELD_WINDOWS = 30 // WINDOW_MS
_SILENT_DBFS = -100.0
# Anything steady that is louder than this is a voice or a test tone, and not the line.
_MAX_FLOOR_DBFS = -28
_FLAT_FRAMES, _FLAT_DB = 15, 5
_HISTORY_FRAMES = 160
# Silero's probability to enter speech, to enter it again just after some, and to stay in it.
_ENTER, _REENTER, _STAY = 0.65, 0.45, 0.35
_HINT, _WHISPER = 0.15, 0.9
_VOWEL_FRAMES, _ONE_PITCH = 12, 0.7
_REENTER_MS = 800
_NOTES_FRAMES = 30
# No voice is steady for so many frames, and each new note breaks the steadiness for at most this long.
_HELD_FRAMES, _NEW_NOTE_MS = 8, 128
# How long consonants can last before a word's first vowel, between two, and after its last.
_LEAD_MS, _BETWEEN_MS, _TAIL_MS = 230, 200, 260
_CLOSURE_MS, _BREAK_MS = 70, 40
# A lead that is this much softer than the word, as an "h" is, may be longer.
_SOFT_DB, _SOFT_LEAD_MS = 18, 380
_MAX_LATE_MS = 1200
# A first word that stands out less than this from a sound that runs into it is hard to place.
_CLEAR_DB = 8


@dataclass(frozen=True)
class Sound:
    """A sound as far as it has been heard. One that goes on is told again, with the same start."""

    kind: SoundKind
    start_ms: float
    end_ms: float
    # Its loudest frame's level.
    dbfs: float
    # Another sound covered its start.
    masked: bool = False
    ended: bool = True
    # In speech: the end of its last vowel. What sounds after that may be a consonant or a noise.
    vowels_end_ms: float = 0.0
    # In a wordless sound: the most that Silero believed it to be speech.
    speech: float = 0.0

    @property
    def length_ms(self) -> float:
        return self.end_ms - self.start_ms


@dataclass
class _WordlessRun:
    start_ms: float
    end_ms: float
    dbfs: float = _SILENT_DBFS
    frames: int = 0
    gliding: int = 0
    speech: float = 0.0
    steady_hz: Counter[float] = field(default_factory=Counter)

    def add(self, frame: FrameFeatures) -> None:
        self.dbfs = max(self.dbfs, frame.dbfs)
        self.speech = max(self.speech, frame.speech)
        self.frames += 1
        if frame.steady or frame.pure:
            self.steady_hz[frame.peak_hz] += 1
        elif frame.voiced:
            self.gliding += 1

    @property
    def is_musical(self) -> bool:
        return self.steady_hz.total() >= max(1, 0.3 * (self.frames - 3))

    @property
    def is_hummed(self) -> bool:
        return self.gliding >= 0.6 * self.frames

    def sound(self, ended: bool) -> Sound:
        steady = self.steady_hz.total()
        kind: SoundKind = "noise"
        if self.is_musical:
            # Two partials of equal strength, as in a ring or a key tone, take turns at being the peak.
            held = sum(count for _, count in self.steady_hz.most_common(2))
            kind = "tone" if held >= 0.9 * steady and self.gliding <= 3 + 0.15 * self.frames else "music"
        elif self.gliding >= max(4, self.frames / 3):
            kind = "voice"
        return Sound(kind, self.start_ms, self.end_ms, self.dbfs, ended=ended, speech=self.speech)


class SoundFinder:
    """Takes one side a step at a time. Loudness places the edges, and the frames say what made them."""

    def __init__(self, audible_dbfs: float = AUDIBLE_DBFS) -> None:
        self.now_ms = 0.0
        self.floor_dbfs = _SILENT_DBFS
        self._audible_dbfs = audible_dbfs
        self._analyzer = FrameAnalyzer()
        self._frames: deque[FrameFeatures] = deque(maxlen=_HISTORY_FRAMES)
        self._levels: deque[float] = deque(maxlen=2 * _MAX_LATE_MS // WINDOW_MS)
        # The latest stretches that stayed over the threshold.
        self._loud: deque[list[float]] = deque(maxlen=64)
        self._loud_windows = 0
        self._speech: Sound | None = None
        self._speech_like_ms = self._spoke_until_ms = -float("inf")
        self._run: _WordlessRun | None = None
        # Once a side has clearly used words, a pitch that glides with none is a singer or a violin.
        self._has_words = False

    @property
    def undecided(self) -> bool:
        """Whether a sound is going on that may yet turn out to be speech."""
        return self._run is not None

    @property
    def _threshold(self) -> float:
        return max(self._audible_dbfs, self.floor_dbfs + _OVER_FLOOR_DB)

    def step(self, audio: Audio, lost: bool = False) -> list[Sound]:
        """The sounds that this step began, lengthened or ended. A `lost` step says nothing of the line."""
        audio = audio - audio.mean()
        start_ms, levels = self.now_ms, window_dbfs(audio).tolist()
        self._follow_loudness(levels)
        sounding = bool(self._loud) and self._loud[-1][1] > start_ms
        if sounding and not self._speech and self._music_broke_off(start_ms):
            self._analyzer.forget()
        frames = self._analyzer.describe(audio, start_ms, sounding)
        found: list[Sound] = []
        for frame in frames:
            self._frames.append(frame)
            found += self._continue_speech(frame) if self._speech else self._await_speech(frame)
        self._has_words = self._has_words or all(frame.speech >= _WHISPER for frame in frames)
        if not lost:
            self._follow_floor(frames)
        if self._speech:
            found.append(self._speech)
        elif self._run and self._run.end_ms > start_ms:
            found.append(self._run.sound(ended=False))
        return found

    def _music_broke_off(self, since_ms: float) -> bool:
        """Whether a sound has just begun after a gap in music, which leaves Silero slow to find speech."""
        gaps = (after[0] - before[1] for before, after in pairwise(self._loud) if after[0] >= since_ms - 30)
        return any(gap_ms >= _BREAK_MS for gap_ms in gaps) and self._follows_notes()

    def _follow_loudness(self, levels: list[float]) -> None:
        self._levels.extend(levels)
        threshold = self._threshold
        for level in levels:
            self.now_ms += WINDOW_MS
            self._loud_windows = self._loud_windows + 1 if level > threshold else 0
            if self._loud_windows == _HELD_WINDOWS:
                self._loud.append([self.now_ms - _HELD_WINDOWS * WINDOW_MS, self.now_ms])
            elif self._loud_windows > _HELD_WINDOWS:
                self._loud[-1][1] = self.now_ms

    def _follow_floor(self, frames: list[FrameFeatures]) -> None:
        """The floor falls at once. It rises to even noise in half a second, and to anything else in five."""
        self.floor_dbfs = min(self.floor_dbfs, max(frame.dbfs for frame in frames))
        history = list(self._frames)
        # A stream can start a moment after the call, so its first noise is taken for the line's at once.
        recent = frames if self.now_ms <= 1000 else history[-_FLAT_FRAMES:]
        levels = sorted(frame.dbfs for frame in recent)
        pitched = sum(frame.voiced or frame.steady for frame in recent) > len(recent) / 2
        if levels[-1] - levels[0] < _FLAT_DB and not pitched and not self._speech:
            floor = levels[len(levels) // 2]
            if floor < _MAX_FLOOR_DBFS + 8:
                self._forget_noise(recent[0].start_ms, floor)
                self.floor_dbfs = floor
        elif len(history) == _HISTORY_FRAMES:
            lowest = min(frame.dbfs for frame in history)
            self.floor_dbfs = max(self.floor_dbfs, min(lowest, _MAX_FLOOR_DBFS))

    def _forget_noise(self, since_ms: float, floor: float) -> None:
        """What was taken for a sound since then was the line's noise coming on."""
        if floor > self._threshold - _OVER_FLOOR_DB / 2:
            while self._loud and self._loud[-1][1] > since_ms:
                self._loud.pop()
            self._loud_windows = 0
            if self._run and self._run.start_ms > since_ms - 2 * STEP_MS:
                self._run = None

    def _loud_within(self, start_ms: float, end_ms: float) -> tuple[float, float] | None:
        """The first and last loud moments between these times."""
        found = None
        for first, last in reversed(self._loud):
            if last <= start_ms:
                break
            if first < end_ms:
                found = (max(first, start_ms), found[1] if found else min(last, end_ms))
        return found

    def _await_speech(self, frame: FrameFeatures) -> list[Sound]:
        loud = self._loud_within(max(frame.start_ms, self._spoke_until_ms), frame.end_ms)
        ended = []
        if self._run and (loud[0] if loud else frame.end_ms) - self._run.end_ms >= PHRASE_GAP_MS:
            ended, self._run = [self._run.sound(ended=True)], None
        if loud is None:
            # A frame's pitch is judged over a span that reaches back into the frame before it.
            if self._run and frame.voiced and frame.start_ms - self._run.end_ms < silero.WINDOW_MS:
                self._run.gliding += 1
            return ended
        if self._is_speech(frame):
            start_ms, masked = self._onset(frame)
            if self._run and self._run.is_hummed and self._is_one_long_vowel(8):
                start_ms, masked = min(start_ms, self._run.start_ms), False
            if self._run and self._run.start_ms < start_ms:
                before = self._run.sound(ended=True)
                # Its gliding frames were the speech's own.
                kind = "noise" if before.kind == "voice" else before.kind
                ended.append(replace(before, kind=kind, end_ms=min(before.end_ms, start_ms)))
            end_ms = max(loud[1], start_ms)
            self._speech = Sound("speech", start_ms, end_ms, frame.dbfs, masked, False, end_ms)
            self._run, self._speech_like_ms = None, frame.end_ms
        else:
            # Loudness counts only once it has lasted, so it can have begun in the frame before.
            began = self._loud_within(max(frame.start_ms - silero.WINDOW_MS, self._spoke_until_ms), loud[1])
            self._run = self._run or _WordlessRun(*(began or loud))
            self._run.end_ms = loud[1]
            self._run.add(frame)
        return ended

    def _latest(self, count: int) -> list[FrameFeatures]:
        return list(islice(reversed(self._frames), count))

    def _is_one_long_vowel(self, max_steady: int) -> bool:
        """Whether one pitch has glided for a while without a break, as in the simulated voice."""
        last = self._latest(_VOWEL_FRAMES)
        clear = sum(one.voicing > _ONE_PITCH for one in last)
        steady = sum(one.steady for one in last)
        return not self._has_words and clear >= _VOWEL_FRAMES - 1 and steady <= max_steady

    def _is_speech(self, frame: FrameFeatures) -> bool:
        needed = _REENTER if frame.start_ms - self._spoke_until_ms < _REENTER_MS else _ENTER
        if frame.speech < needed or len(self._frames) < 6:
            return frame.voiced and self._is_one_long_vowel(2) and bool(self._run and self._run.is_hummed)
        last = self._latest(6)
        if all(one.speech >= _WHISPER for one in last):
            return True
        gliding = sum(one.voiced and not one.steady for one in last)
        # Silero takes the odd note for a word, but not for long.
        believed = sum(one.speech >= needed for one in last) - (2 if self._follows_notes() else 0)
        steady = any(one.steady for one in last[:3])
        return not steady and believed >= 2 and gliding >= 1 and believed + gliding >= 5

    def _follows_notes(self) -> bool:
        """Whether a tone or music has sounded just before, so that a pitch alone is no sign of a voice."""
        recent = (one for one in self._latest(_NOTES_FRAMES) if one.start_ms >= self._spoke_until_ms)
        steady = [one.speech for one in recent if one.steady]
        return sum(speech < _HINT for speech in steady) >= 2 or len(steady) >= _HELD_FRAMES

    def _continue_speech(self, frame: FrameFeatures) -> list[Sound]:
        assert self._speech
        loud = self._loud_within(frame.start_ms, frame.end_ms)
        gliding = frame.voiced and not frame.steady
        if loud and (
            frame.speech >= _STAY or (gliding and (frame.speech >= _HINT or self._is_one_long_vowel(8)))
        ):
            self._speech_like_ms = frame.end_ms
            if gliding:
                self._speech = replace(self._speech, vowels_end_ms=loud[1])
        notes_ms = self._notes_since_ms() if frame.steady and frame.speech < _ENTER else None
        if notes_ms is not None or frame.start_ms - self._speech_like_ms >= _TAIL_MS:
            speech, self._speech = self._speech, None
            if notes_ms is not None:
                speech = self._cut_at(speech, notes_ms)
                self._analyzer.forget()
            self._spoke_until_ms = speech.end_ms
            return [replace(speech, ended=True), *self._await_speech(frame)]
        if loud:
            self._speech = replace(self._speech, end_ms=loud[1], dbfs=max(self._speech.dbfs, frame.dbfs))
        return []

    def _notes_since_ms(self) -> float | None:
        """When the words gave way to music or a tone, if they have. Silero takes a while to notice that."""
        steady = [one for one in self._latest(_NOTES_FRAMES) if one.steady]
        joined = takewhile(lambda pair: pair[0].start_ms - pair[1].end_ms <= _NEW_NOTE_MS, pairwise(steady))
        notes = [steady[0], *(earlier for _, earlier in joined)]
        unlike_speech = sum(one.speech < _STAY for one in notes)
        if not self._has_words or len(notes) + unlike_speech < _HELD_FRAMES:
            return None
        # A note is steady from its third frame.
        return notes[-1].start_ms - 2 * silero.WINDOW_MS

    def _cut_at(self, speech: Sound, notes_ms: float) -> Sound:
        gaps = (one[1] for one, after in pairwise(self._loud) if -_BREAK_MS <= notes_ms - after[0] < 150)
        end_ms = max(min(speech.end_ms, next(gaps, notes_ms), notes_ms), speech.start_ms)
        return replace(speech, end_ms=end_ms, vowels_end_ms=min(speech.vowels_end_ms, end_ms))

    def _onset(self, heard: FrameFeatures) -> tuple[float, bool]:
        """Where the speech that was recognised in this frame began, and whether another sound hid that."""
        earliest_ms = max(heard.start_ms - _MAX_LATE_MS, self._spoke_until_ms, 0)
        vowel_ms, earliest_ms = self._first_vowel(heard, earliest_ms)
        start_ms = self._loud_since(vowel_ms + silero.WINDOW_MS, earliest_ms)
        notes = self._follows_notes()
        if notes and (after_ms := self._after_notes(vowel_ms)) is not None:
            return after_ms, False
        if notes:
            # A gap here is the end of the music, and not a consonant's.
            starts_ms = [first for first, _ in self._loud if start_ms <= first < vowel_ms + silero.WINDOW_MS]
            start_ms = starts_ms[-1] if starts_ms else vowel_ms - _SOFT_LEAD_MS - 1
        if vowel_ms - start_ms <= _LEAD_MS:
            return start_ms, False
        levels, index = list(self._levels), round((vowel_ms - self.now_ms) / WINDOW_MS)
        lead = levels[round((start_ms - self.now_ms) / WINDOW_MS) : index]
        if (
            not notes
            and vowel_ms - start_ms <= _SOFT_LEAD_MS
            and np.median(lead) < max(levels[index:]) - _SOFT_DB
        ):
            return start_ms, False
        # Something else runs into the word, which then starts where it rises over that.
        behind = levels[index - (_LEAD_MS + 150) // WINDOW_MS : index - 150 // WINDOW_MS]
        background = float(np.percentile(behind or [_SILENT_DBFS], 90))
        near = range(index - 150 // WINDOW_MS, min(index + 20, -3))
        rise = next((at for at in near if min(levels[at : at + 3], default=0) > background + 2), index)
        peak = max(levels[index:])
        return max(self.now_ms + rise * WINDOW_MS, earliest_ms), peak - background < _CLEAR_DB

    def _after_notes(self, vowel_ms: float) -> float | None:
        """Where sound began again after the last note, if that is close to this vowel and hints at speech."""
        notes = [one for one in self._frames if one.steady]
        note_ms = ([one for one in notes if one.speech < _HINT] or notes)[-1].start_ms
        start_ms = next((first for first, _ in self._loud if first > note_ms), float("inf"))
        lead = [one for one in self._frames if start_ms < one.end_ms and one.start_ms < vowel_ms]
        hinted = any(one.speech >= _HINT for one in lead[:3])
        return start_ms if hinted and vowel_ms - start_ms <= _SOFT_LEAD_MS else None

    def _first_vowel(self, heard: FrameFeatures, earliest_ms: float) -> tuple[float, float]:
        """Goes back over the syllables that Silero was slow to believe, and stops at a tone or a note.

        Gives the first vowel's start, and the earliest time at which the word can have begun.
        """
        vowel_ms, trust_pitch = heard.start_ms, not self._follows_notes()
        frames = [frame for frame in self._frames if earliest_ms <= frame.start_ms <= heard.start_ms][::-1]
        for after, frame, before in zip(frames, frames[1:], [*frames[2:], heard], strict=False):
            gap_ms = vowel_ms - frame.end_ms
            if gap_ms > _BETWEEN_MS + _LEAD_MS:
                break
            if (frame.pure or before.pure) and frame.speech < _ENTER:
                return vowel_ms, min(frame.end_ms + silero.WINDOW_MS * frame.pure, vowel_ms)
            # A vowel can be held as flat as a note, but Silero then still half believes it.
            doubted = max(frame.speech, after.speech) < (_HINT if trust_pitch else _STAY)
            if frame.steady and doubted and (before.steady or gap_ms):
                return vowel_ms, min(frame.end_ms + silero.WINDOW_MS, vowel_ms)
            if frame.dbfs <= self._threshold:
                continue
            gliding = frame.voiced and not frame.steady
            pitched = trust_pitch and gliding and (before.voiced or not gap_ms or frame.speech >= _HINT)
            near = gap_ms <= _BETWEEN_MS and (pitched or frame.speech >= _ENTER)
            if near or (gliding and frame.speech >= _STAY):
                vowel_ms = frame.start_ms
        return vowel_ms, earliest_ms

    def _loud_since(self, at_ms: float, earliest_ms: float) -> float:
        """The start of the loudness that leads up to this time, across a consonant's closure."""
        start_ms = at_ms
        for first, last in reversed(self._loud):
            if first < at_ms:
                if last <= earliest_ms or (
                    start_ms - last > _CLOSURE_MS and self._falls_silent(last, start_ms)
                ):
                    break
                start_ms = first
        return max(start_ms, earliest_ms)

    def _falls_silent(self, start_ms: float, end_ms: float) -> bool:
        """Whether a gap is a real one, and not a soft sound that hovers just under the threshold."""
        levels = [frame.dbfs for frame in self._frames if start_ms < frame.end_ms and frame.start_ms < end_ms]
        softest = max(self.floor_dbfs + _OVER_FLOOR_DB, self._audible_dbfs - 10)
        return end_ms - start_ms > _BETWEEN_MS or min(levels, default=_SILENT_DBFS) < softest


def sounds_in(blocks: Iterable[Audio], audible_dbfs: float = AUDIBLE_DBFS) -> list[Sound]:
    """Every sound on one side of a recording, whole and in order."""
    finder, found = SoundFinder(audible_dbfs), []
    ending = [np.zeros(3 * STEP, np.float32)]
    for block in (block for part in (blocks, ending) for block in silero.in_whole(part, STEP)):
        for step in block.reshape(-1, STEP):
            found += [sound for sound in finder.step(step) if sound.ended]
    return found
