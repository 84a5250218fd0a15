"""The line for a live call: a microphone and a speaker."""

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, closing

import numpy as np

from turnscope.core import notices
from turnscope.core.audio_format import FRAME, RATE, SAMPLES_PER_MS, WINDOW_MS, Audio, Pcm, to_audio, to_pcm
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.stats.health import DOUBTFUL_STALL_MS, stall_doubt
from turnscope.pipeline.transports.base import CallerFrame, Transport
from turnscope.pipeline.transports.devices import Device
from turnscope.pipeline.transports.echo import PassThrough
from turnscope.pipeline.transports.sound_card import Microphone, Speaker

# The canceller finds the delay itself, as long as its reference is not behind the echo.
_REFERENCE_LEAD = 15 * SAMPLES_PER_MS
_MUTED_AFTER = 3 * RATE


class MutedMicrophone:
    """Warns of a microphone that has given only zeros, as a real one never does."""

    def __init__(self, name: str) -> None:
        self._name = name
        # None once it has been heard, or warned of.
        self._zeros: int | None = 0

    def check(self, block: Audio) -> None:
        if self._zeros is None:
            return
        self._zeros = None if block.any() else self._zeros + len(block)
        if self._zeros and self._zeros >= _MUTED_AFTER:
            self._zeros = None
            notices.notify(
                f"{self._name!r} gives only digital silence. Unmute it, or choose another with --input. "
                "On macOS, allow your terminal under System Settings, Privacy & Security, Microphone."
            )


class LiveTransport(Transport):
    def __init__(
        self,
        devices: tuple[Device, Device],
        guard: PassThrough,
        sink: CallSink,
        unreported_ms: float = 0,
        duration_s: float | None = None,
    ) -> None:
        super().__init__(sink)
        self._devices = devices
        self._guard = guard
        self._muted = MutedMicrophone(devices[0].name)
        self._unreported_ms = unreported_ms
        self._duration_ms = float("inf") if duration_s is None else duration_s * 1000
        self._played: deque[tuple[int, Pcm]] = deque()
        self._speaker: Speaker | None = None

    async def frames(self) -> AsyncGenerator[CallerFrame]:
        with ExitStack() as streams:
            microphone = streams.enter_context(closing(Microphone(self._devices[0], self.clock)))
            speaker = Speaker(self._devices[1], self.clock, self._pull, self._unreported_ms)
            streams.enter_context(closing(speaker))
            heard = np.zeros(0, np.float32)
            last_ms: float | None = None
            # The guard's delay is taken off the clock, so that speech lies where it was spoken.
            async with aclosing(microphone.blocks(self._guard.delay / SAMPLES_PER_MS)) as blocks:
                async for block, arrived_ms in blocks:
                    if self._speaker is None:
                        self._speaker = speaker
                        self.sink.start(self.clock.epoch_ns)
                        speaker.begin()
                    speaker.check()
                    self._muted.check(block)
                    # A stall stops the device's thread too, so only the gap between blocks shows it.
                    if last_ms is not None and arrived_ms - last_ms >= DOUBTFUL_STALL_MS:
                        self.sink.mark(stall_doubt(last_ms, arrived_ms))
                    last_ms = arrived_ms
                    heard = np.concatenate([heard, block])
                    while len(heard) >= FRAME:
                        frame, heard = heard[:FRAME], heard[FRAME:]
                        self._lay_down_played()
                        played = to_audio(self.stereo.agent_ahead(FRAME, _REFERENCE_LEAD))
                        yield CallerFrame(to_pcm(self._guard.clean(frame, played)), arrived_ms)
                    if self.stereo.length_ms >= self._duration_ms:
                        return

    def hang_up(self) -> float:
        self._lay_down_played()
        return self._speaker.next_window * WINDOW_MS if self._speaker else 0.0

    def _pull(self, window: int) -> Pcm | None:
        """Gives the speaker its next window, on the speaker's thread."""
        pcm = self.playout.pull(float(window * WINDOW_MS))
        if pcm is not None:
            self._played.append((window, pcm))
        return pcm

    def _lay_down_played(self) -> None:
        while self._played:
            self.stereo.place_agent(*self._played.popleft())
