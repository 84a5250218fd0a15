"""Finds the turns of a caller who has no script, as the call goes, and marks them as a script would."""

from collections import deque
from dataclasses import replace

import numpy as np

from turnscope.core.audio_format import SAMPLES_PER_MS, Pcm, to_audio
from turnscope.instrumentation.detection.caller_listener import CallerListener
from turnscope.instrumentation.detection.echo import EchoSuppressor
from turnscope.instrumentation.detection.frame_features import STEP
from turnscope.instrumentation.detection.speech_edges import Segment
from turnscope.instrumentation.detection.turn_grouping import AgentTalk, callers_phrases, usual_wait_ms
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

_CONTEXT_MS = 1500
_MAX_HELD_MS = 60_000
_GIVE_UP_MS = 15_000
# A look judges the whole open turn, so in an endless one the looks grow apart by this share of its length.
_LOOK_SHARE = 0.02
# So many of each side's latest sounds give the agent's usual wait.
_REMEMBERED = 50


class TurnDetector:
    """Listens as `analyze` does, but knows the agent's replies from its marks, which it passes on.

    Slow, so it belongs on a thread. It does nothing between the caller's silence and the first audio.
    """

    def __init__(self, sink: MarkSink, look_every_ms: float = 500) -> None:
        self.echo = EchoSuppressor()
        self._look_every_ms = look_every_ms
        self._sink = sink
        self._caller = CallerListener()
        self._held = [np.zeros((0, 2), np.int16)]
        self._now_ms = self._looked_ms = self._done_ms = self._doubted_ms = self._marked_ms = 0.0
        self._marked: deque[Segment] = deque(maxlen=_REMEMBERED)
        self._open_turn: Segment | None = None
        self._replies: dict[int | None, Segment] = {}
        self._pauses: deque[Segment] = deque(maxlen=_REMEMBERED)
        self._paused_ms = 0.0
        self._attempts: set[int | None] = set()
        self._talking = False

    def mark(self, mark: Mark) -> None:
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
            self._replies = dict(list(self._replies.items())[-_REMEMBERED:])
            self._replies[mark.attempt] = Segment(mark.at_ms, float("inf"))
        elif isinstance(mark, Pause):
            self._paused_ms = mark.at_ms
        elif isinstance(mark, Resume):
            self._pauses.append(Segment(self._paused_ms, mark.at_ms))
        elif isinstance(mark, SoundEnd) and (reply := self._replies.get(mark.attempt)):
            self._replies[mark.attempt] = replace(reply, end_ms=mark.last_audible_ms or mark.at_ms)
        elif isinstance(mark, CallEnd):
            self._listen(last=True)
            self._mark_sounds(float("inf"))
        self._sink(mark)

    def audio(self, stereo: Pcm) -> None:
        self._held.append(stereo)
        self._now_ms += len(stereo) / SAMPLES_PER_MS
        waiting = self._talking or not self._attempts <= self._replies.keys()
        every_ms = max(self._look_every_ms, _LOOK_SHARE * (self._looked_ms - self._caller.forgotten_ms))
        if self._now_ms - self._looked_ms < (_MAX_HELD_MS if waiting else every_ms):
            return
        self._looked_ms = self._now_ms
        self._listen(last=False)
        settled_ms = self._caller.settled_ms
        unmarked = self._mark_sounds(settled_ms)
        if not (unmarked or self._attempts):
            self._end_turn(settled_ms)
        needed = (one.start_ms for one in (self._open_turn, *unmarked) if one)
        self._caller.forget(min([settled_ms, *needed]) - _CONTEXT_MS)

    def _listen(self, last: bool) -> None:
        stereo = np.concatenate(self._held)
        count = len(stereo) if last else len(stereo) // STEP * STEP
        self._held = [stereo[count:].copy()]
        if count:
            self._caller.hear(self.echo.clean(*to_audio(stereo[:count]).T)[:count])
        if last:
            self._caller.finish()

    def _mark_sounds(self, settled_ms: float) -> list[Segment]:
        """Marks the doubts, and the sounds that can no longer go on. Gives any that can."""
        replies = list(self._replies.values())
        side = self._caller.side(replies)
        for doubt in sorted(side.doubts(replies), key=lambda one: one.at_ms):
            if self._doubted_ms < doubt.at_ms < settled_ms:
                self._doubted_ms = doubt.at_ms
                self._sink(doubt)
        phrases = [
            replace(one, start_ms=max(one.start_ms, self._marked_ms))
            for one in callers_phrases(side)
            if (one.start_ms + one.end_ms) / 2 > self._marked_ms
        ]
        talk = AgentTalk(replies, self._pauses, usual_wait_ms([*self._marked, *phrases], replies))
        sounds = talk.sounds_of(phrases)
        unmarked = [sounds.pop().speech] if sounds and talk.continues(sounds[-1].speech, settled_ms) else []
        for sound in sounds:
            self._sink(sound.mark("auto", self._marked_ms, side.keys))
            self._marked.append(sound.speech)
            self._marked_ms = sound.speech.end_ms
            self._open_turn = self._open_turn if sound.backchannel else sound.speech
        return unmarked

    def _end_turn(self, settled_ms: float) -> None:
        replied = self._done_ms > self._marked_ms
        over = replied or self._now_ms > self._marked_ms + _GIVE_UP_MS
        if self._open_turn and over and settled_ms > self._done_ms:
            self._sink(TurnEnd(at_ms=self._done_ms if replied else settled_ms))
            self._open_turn = None
