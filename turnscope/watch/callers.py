"""One worker's events, as a call for each of its callers. The time between callers is in none."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

import numpy as np

from turnscope.core.audio_format import AUDIBLE_DBFS
from turnscope.core.failure import Failure
from turnscope.instrumentation.call_sink import CallSink
from turnscope.watch.taps import events
from turnscope.watch.timeline import Timeline

# Where a transport does not say that its caller left, the call is over after this long with no audio
# and nothing from the bot, or after the second with only silence. A reply under way is given the third.
_NO_AUDIO_MS, _SILENCE_MS, _WORKING_MS = 10_000, 60_000, 120_000
# The timeline runs this far past the last event, so that it catches up and can close a reply.
_RUN_ON_MS = 2500
# A call that begins with a sound after a silence has this much from before it.
_LEAD_IN_MS = 1000
# Audio still comes out of the bot's queues for this long after its caller left.
_STRAGGLE_MS = 500
_AUDIBLE_RMS = 32768 * 10 ** (AUDIBLE_DBFS / 20)
_NO_ACTIVITY = (
    events.Description | events.AppWorked | events.Billed | events.ServiceFailed | events.CallerJoined
)


class WatchedCall(CallSink, Protocol):
    """Takes one watched call. It is closed after its `CallEnd`, or without one if measuring failed."""

    def describe(self, seen: events.Description) -> None: ...

    def close(self) -> None: ...


class Callers:
    def __init__(self, framework: str, open_call: Callable[[], WatchedCall]) -> None:
        self._framework = framework
        self._open_call = open_call
        # Each only once, in the order in which it was last seen.
        self._descriptions: dict[str, events.Description] = {}
        self._open: tuple[WatchedCall, Timeline] | None = None
        self._left_ms: float | None = None
        # The latest audio, while the line is open and silent.
        self._lead_in: deque[events.CallerAudio] | None = None
        self._arrived_ms = self._active_ms = 0.0

    def add(self, batch: Iterable[events.TapEvent]) -> None:
        for event in batch:
            if isinstance(event, events.CallerLeft):
                self.finish()
                self._left_ms, self._lead_in = event.at_ms, None
            elif isinstance(event, events.Description):
                key = repr(replace(event, at_ms=0))
                self._descriptions.pop(key, None)
                self._descriptions[key] = event
                self._pass_on(event)
            elif not self._is_idle(event):
                self._take(event)

    def advance(self, now_ms: float) -> None:
        if self._open is None:
            return
        timeline, latest_ms = self._open[1], max(self._arrived_ms, self._active_ms)
        timeline.advance(min(now_ms, latest_ms + _RUN_ON_MS))
        silent = now_ms - self._active_ms > (_WORKING_MS if timeline.working else _SILENCE_MS)
        if timeline.started and (silent or (now_ms - latest_ms > _NO_AUDIO_MS and not timeline.working)):
            self.finish(waited_until_ms=now_ms)
            self._lead_in = deque() if now_ms - self._arrived_ms < _NO_AUDIO_MS else None

    def finish(self, failure: Failure | None = None, waited_until_ms: float = 0) -> None:
        """Ends the open call, if there is one."""
        if self._open:
            self._open[1].finish(failure, waited_until_ms)
        self.close()

    def close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            opened[0].close()

    def _is_idle(self, event: events.TapEvent) -> bool:
        """Whether nobody is on the line. A bot may go on talking to a caller who has left."""
        if isinstance(event, events.CallerJoined):
            return False
        is_audio = isinstance(event, events.CallerAudio)
        if self._left_ms is not None:
            return not is_audio or event.at_ms < self._left_ms + _STRAGGLE_MS
        if self._lead_in is None or _is_activity(event):
            return False
        if isinstance(event, events.CallerAudio):
            self._lead_in.append(event)
            while self._lead_in[0].at_ms < event.at_ms - _LEAD_IN_MS:
                self._lead_in.popleft()
        return True

    def _take(self, event: events.TapEvent) -> None:
        if self._open is None:
            call = self._open_call()
            self._open, self._active_ms = (call, Timeline(self._framework, call)), event.at_ms
            for earlier in (*self._descriptions.values(), *(self._lead_in or ())):
                self._pass_on(earlier)
            self._left_ms = self._lead_in = None
        if isinstance(event, events.CallerAudio):
            self._arrived_ms = event.at_ms
        if _is_activity(event) or not self._open[1].started:
            self._active_ms = max(self._active_ms, event.at_ms)
        self._pass_on(event)

    def _pass_on(self, event: events.TapEvent) -> None:
        if self._open:
            if isinstance(event, events.Description):
                self._open[0].describe(event)
            self._open[1].add(event)


def _is_activity(event: events.TapEvent) -> bool:
    if isinstance(event, events.CallerAudio):
        return len(event.pcm) > 1 and bool(np.frombuffer(event.pcm, np.int16).std() > _AUDIBLE_RMS)
    return not isinstance(event, _NO_ACTIVITY)
