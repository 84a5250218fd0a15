"""Finds a live caller's turns in the recording, and adds the marks that a script would have given."""

from dataclasses import replace

import numpy as np

from turnscope.core.audio_format import SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection.speech_edges import Segment, find_speech
from turnscope.instrumentation.detection.turn_grouping import ReplySpan, continues, find_sounds
from turnscope.instrumentation.marks.kinds import (
    Audible,
    CallEnd,
    Done,
    Mark,
    MarkSink,
    Pause,
    Release,
    Resume,
    Silence,
    SoundEnd,
    SpeechStart,
    TurnEnd,
)

# An edge is final once this much has followed it.
_SETTLED_MS = 400
_CONTEXT_MS = 1500
# Speech that never pauses is taken in pieces, so that the buffer stays small.
_MAX_MS = 60_000
_GIVE_UP_MS = 15_000
# Without this, the first quiet seconds would be amplified until a far voice passed for the caller's.
_MIN_PEAK = 0.1


class CallerTurnDetector:
    """Finds the caller's turns in their audio as the call goes.

    Slow, so it belongs on a thread. It does nothing between the caller's silence and the first audio.
    """

    def __init__(self, sink: MarkSink, look_every_ms: float = 500) -> None:
        self._look_every_ms = look_every_ms
        self._sink = sink
        self._blocks: list[Audio] = []
        self._base_ms = self._now_ms = self._looked_ms = 0.0
        self._found_until_ms = self._reported_until_ms = 0.0
        self._peak = _MIN_PEAK
        self._segments: list[Segment] = []
        self._replies: dict[int | None, ReplySpan] = {}
        self._pauses: dict[int | None, float] = {}
        self._attempts: set[int | None] = set()
        self._talking = self._turn_open = False
        self._done_ms = 0.0

    def mark(self, mark: Mark) -> None:
        reply = self._replies.get(mark.attempt)
        if isinstance(mark, SpeechStart):
            self._talking = True
        elif isinstance(mark, Silence | Release):
            self._talking = False
            self._attempts.add(mark.attempt)
        elif isinstance(mark, Done):
            self._attempts.discard(mark.attempt)
            self._talking = self._talking or mark.status == "withdrawn"
            self._done_ms = mark.at_ms
        elif isinstance(mark, Audible):
            self._replies[mark.attempt] = ReplySpan(mark.at_ms)
        elif isinstance(mark, Pause):
            self._pauses = {mark.attempt: mark.at_ms}
        elif isinstance(mark, Resume) and reply:
            pauses = (*reply.pauses, (self._pauses[mark.attempt], mark.at_ms))
            self._replies[mark.attempt] = replace(reply, pauses=pauses)
        elif isinstance(mark, SoundEnd) and reply:
            self._replies[mark.attempt] = replace(reply, end_ms=mark.last_audible_ms or mark.at_ms)
        elif isinstance(mark, CallEnd):
            self._look(last=True)
        self._sink(mark)

    def audio(self, caller: Audio) -> None:
        self._blocks.append(caller)
        self._now_ms += len(caller) / SAMPLES_PER_MS
        waiting = self._talking or not self._attempts <= self._replies.keys()
        if self._now_ms - self._looked_ms >= (_MAX_MS if waiting else self._look_every_ms):
            self._look()

    def _look(self, last: bool = False) -> None:
        self._looked_ms = self._now_ms
        settled_ms = float("inf") if last else self._now_ms - _SETTLED_MS
        speaking_since_ms = self._find_segments(settled_ms)
        replies = list(self._replies.values())
        sounds = find_sounds(self._segments, replies)
        horizon_ms = min(settled_ms, speaking_since_ms)
        if sounds and not last and continues(sounds[-1].speech, horizon_ms, replies):
            sounds.pop()
        for sound in sounds:
            self._sink(sound.mark("auto", self._reported_until_ms))
            self._reported_until_ms = sound.speech.end_ms
            self._turn_open = self._turn_open or not sound.backchannel
        self._segments = [one for one in self._segments if one.end_ms > self._reported_until_ms]
        if last or self._segments or self._attempts or speaking_since_ms < self._now_ms:
            return
        over = self._done_ms > self._reported_until_ms or self._now_ms > self._reported_until_ms + _GIVE_UP_MS
        if self._turn_open and over and settled_ms > self._done_ms:
            self._sink(
                TurnEnd(at_ms=self._done_ms if self._done_ms > self._reported_until_ms else settled_ms)
            )
            self._turn_open, self._replies = False, {}

    def _find_segments(self, settled_ms: float) -> float:
        """Keep the speech that has ended, and say when any that has not began."""
        audio = np.concatenate([np.zeros(0, np.float32), *self._blocks])
        found = [
            Segment(max(one.start_ms + self._base_ms, self._found_until_ms), one.end_ms + self._base_ms)
            for one in find_speech(lambda: [audio], self._peak)
            if (one.start_ms + one.end_ms) / 2 + self._base_ms > self._found_until_ms
        ]
        ended = [one for one in found if one.end_ms <= settled_ms or one.end_ms - one.start_ms > _MAX_MS]
        if ended:
            self._segments += ended
            self._found_until_ms = ended[-1].end_ms
            self._peak = max(self._peak, float(np.abs(audio).max()))
        speaking_since_ms = min((one.start_ms for one in found if one not in ended), default=float("inf"))
        dropped = max(round(min(speaking_since_ms, self._now_ms) - _CONTEXT_MS - self._base_ms), 0)
        self._blocks, self._base_ms = [audio[dropped * SAMPLES_PER_MS :]], self._base_ms + dropped
        return speaking_since_ms
