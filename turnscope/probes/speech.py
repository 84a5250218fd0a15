"""Speech to send to a service, at the pace at which it was spoken."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from turnscope.caller.pacing import FramePacer
from turnscope.caller.script import Cue, Script
from turnscope.caller.scripted_caller import ScriptedCaller
from turnscope.caller.settings import CallerSettings
from turnscope.core.audio_format import FRAME, SAMPLES_PER_MS, Audio, Pcm, to_pcm
from turnscope.core.clock import CallClock
from turnscope.instrumentation.marks.kinds import CallerSpeech

_LEAD_IN_MS, _TAIL_MS = 300, 200


@dataclass(frozen=True)
class SpeechCase:
    name: str
    script: Script
    cue: Cue

    @property
    def seconds(self) -> float:
        return (_LEAD_IN_MS + (self.cue.speech_end - self.cue.onset) / SAMPLES_PER_MS) / 1000

    def whole(self) -> Audio:
        """The audio as a pipeline would upload it, once its VAD had stopped."""
        end = min(self.cue.speech_end + _TAIL_MS * SAMPLES_PER_MS, self.cue.end)
        return self.script.spool.read(self.cue.start, end) * self.cue.gain


def utterances(script: Script) -> list[SpeechCase]:
    """Each turn by itself. Backchannels are left out, since nothing should answer them."""
    cues = [cue for cue in script.cues if cue.expect != "continue"]
    shared = Counter(cue.source for cue in cues)
    return [
        SpeechCase(
            f"{cue.source} ({number})" if shared[cue.source] > 1 else cue.source,
            script,
            replace(
                cue, start=max(cue.start, cue.onset - _LEAD_IN_MS * SAMPLES_PER_MS), barge_in_after_ms=None
            ),
        )
        for number, cue in enumerate(cues, 1)
    ]


class Speaking:
    """The scripted caller says one thing, then stays on the line. Times are time.perf_counter() values."""

    def __init__(self, utterance: SpeechCase) -> None:
        self._clock = CallClock()
        start = self._clock.origin_ns / 1e9
        marks: list[CallerSpeech] = []
        settings = CallerSettings(gap_ms=0)
        self._caller = ScriptedCaller(utterance.script, iter([utterance.cue]), settings, 0, marks.append)
        self._first = self._caller.speak(FRAME)
        self.onset: float
        self.end: float
        self.onset, self.end = (start + ms / 1000 for ms in (marks[0].onset_ms, marks[0].end_ms))
        self._end_ms = marks[0].end_ms
        self.over = asyncio.Event()

    def ms_since_end(self, at: float) -> float:
        return round((at - self.end) * 1000, 2)

    async def send_all(self, send: Callable[[Pcm], Awaitable[None]]) -> None:
        audio, pacer = self._first, FramePacer(self._clock)
        while True:
            due_ms = await pacer.next_frame()
            await send(to_pcm(audio))
            if due_ms >= self._end_ms:
                self.over.set()
            audio = self._caller.speak(FRAME)


@asynccontextmanager
async def background_tasks(*jobs: Awaitable[None]) -> AsyncIterator[None]:
    """Runs senders beside the block. One fails only when its socket has closed, and the receiver says why."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                with suppress(ConnectionError):
                    raise outcome
