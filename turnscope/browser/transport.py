"""The line for a live call whose microphone and speaker are a browser's.

One worklet there records and plays, so both sides are counted in the frames of one audio clock. The wait
is then exact however long the network takes. The browser's reported delays place it at the caller's ear.
"""

from collections import deque
from collections.abc import AsyncGenerator

import numpy as np

from turnscope.browser.tab import DOWN, UP, Tab
from turnscope.core.audio_format import RATE, WINDOW_MS, Audio, to_audio
from turnscope.core.resampling import Resampler
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.marks.kinds import Doubt
from turnscope.instrumentation.stats.health import stall_doubt
from turnscope.pipeline.transports.echo import PassThrough
from turnscope.pipeline.transports.live import PersonTransport
from turnscope.pipeline.transports.sound_card import SpeakerFeed

# Audio is sent ahead by the longest recent round trip and this margin, within these limits.
_MARGIN_MS, _LEAST_AHEAD_MS, _MOST_AHEAD_MS = 10, 30, 400
# Packets are about 10 ms, so this is 3 s.
_RECENT = 300
_MAX_SLEW_MS = 0.05
_NOTICEABLE_LOSS_MS = 30


class BrowserTransport(PersonTransport):
    def __init__(
        self,
        tab: Tab,
        guard: PassThrough,
        sink: CallSink,
        unreported_ms: float = 0,
        duration_s: float | None = None,
    ) -> None:
        super().__init__("The browser's microphone", guard, sink, duration_s)
        self._tab = tab
        self._unreported_ms = unreported_ms
        self._ms_per_frame = 1000 / tab.rate
        self._to_browser = Resampler(RATE, tab.rate)
        self._round_trips: deque[float] = deque(maxlen=_RECENT)
        self._lateness_ms: deque[float] = deque(maxlen=_RECENT)
        self._feed = SpeakerFeed(self._pull)
        self._sent = 0
        self._asked_at = self._lost_ms = 0.0

    @property
    def notes(self) -> list[str]:
        unstated = [
            f"This browser does not state its {device}'s delay, so each wait is short by that much. "
            "Give it as live.unreported_ms, or use Chromium."
            for device in self._tab.unstated
            if not self._unreported_ms
        ]
        return [*super().notes, *unstated]

    async def _blocks(self, lead_ms: float) -> AsyncGenerator[tuple[Audio, float]]:
        resampler, heard = Resampler(self._tab.rate, RATE), 0
        async for packet, arrived_ns in self._tab.packets():
            first, round_trip, lost, input_ms, output_ms = UP.unpack_from(packet)
            # Frames that the browser skipped were silence.
            audio = np.pad(np.frombuffer(packet[UP.size :], np.int16), (max(round(first) - heard, 0), 0))
            spoken_ms = lead_ms + (heard + len(audio)) * self._ms_per_frame + input_ms
            if not heard:
                self.clock.start(arrived_ns - round(spoken_ms * 1e6))
                self.sink.start(self.clock.epoch_ns)
            heard += len(audio)
            self._keep_step(self.clock.ms_at(arrived_ns) - spoken_ms)
            self._feed.place(lead_ms + input_ms + output_ms + self._unreported_ms)
            self._note_loss(lost * self._ms_per_frame)
            yield to_audio(resampler.feed(audio)), self.clock.ms_at(arrived_ns)
            # After the pipeline has heard it, so that a barge-in stops even this packet's audio.
            await self._send_ahead(heard, round_trip)

    def _gap_doubt(self, start_ms: float, end_ms: float) -> Doubt:
        reason = f"No audio came for {end_ms - start_ms:,.0f} ms, as the browser or this machine stalled."
        return stall_doubt(start_ms, end_ms).replace(reason=reason)

    def _keep_step(self, late_ms: float) -> None:
        """Steers the call's clock by the packets that came quickest, which met no queue."""
        self._lateness_ms.append(late_ms)
        error_ms = min(self._lateness_ms)
        # Until it has a full history, and after the browser's clock has stood still, it moves at once.
        settled = len(self._lateness_ms) == _RECENT and abs(error_ms) < WINDOW_MS
        step_ms = min(max(error_ms, -_MAX_SLEW_MS), _MAX_SLEW_MS) if settled else error_ms
        if abs(step_ms) >= _MAX_SLEW_MS:
            self.clock.hold_back(step_ms)
            self._lateness_ms = deque((ms - step_ms for ms in self._lateness_ms), _RECENT)

    def _note_loss(self, lost_ms: float) -> None:
        if lost_ms:
            self._lost_ms += lost_ms
            return
        if self._lost_ms >= _NOTICEABLE_LOSS_MS:
            now_ms = self.clock.now_ms()
            reason = f"{self._lost_ms:,.0f} ms of the reply reached the browser too late to be played."
            self.sink.mark(Doubt(at_ms=now_ms - self._lost_ms, until_ms=round(now_ms, 2), reason=reason))
        self._lost_ms = 0

    async def _send_ahead(self, reached: int, round_trip: float) -> None:
        self._round_trips.append(round_trip)
        ahead_ms = max(self._round_trips) * self._ms_per_frame + _MARGIN_MS
        until_ms = reached * self._ms_per_frame + min(max(ahead_ms, _LEAST_AHEAD_MS), _MOST_AHEAD_MS)
        pcm = b""
        while self._feed.pulled * WINDOW_MS < until_ms:
            pcm += self._feed.take().tobytes()
        played = self._to_browser.feed(pcm)
        header = DOWN.pack(self._sent, self._asked_at)
        self._sent, self._asked_at = self._sent + len(played), reached
        await self._tab.send(header + (played.tobytes() if played.any() else b""))
