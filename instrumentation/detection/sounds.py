"""A sound on one side of a call, and what kind a wordless one is."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from turnscope.instrumentation.detection.frame_features import FrameFeatures
from turnscope.instrumentation.detection.loudness import SILENT_DBFS

# "voice" has a gliding pitch, but Silero hears no speech in it: a mangled word, or the simulated voice.
SoundKind = Literal["speech", "voice", "tone", "music", "noise"]

# Shorter gaps are within a phrase, or within one run of typing or ringing.
PHRASE_GAP_MS = 300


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
class WordlessRun:
    """A sound that is not speech, or not yet known to be."""

    start_ms: float
    end_ms: float
    dbfs: float = SILENT_DBFS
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
