"""The line for a live call: a microphone and a speaker."""

from abc import abstractmethod
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing

import numpy as np

from turnscope.core import notices
from turnscope.core.audio_format import FRAME, RATE, SAMPLES_PER_MS, WINDOW_MS, Audio, Pcm, to_audio, to_pcm
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.marks.kinds import Doubt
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
        self._warning = (
            f"{name} gives only digital silence. Unmute it, or choose another with --input or in the "
            "browser. On macOS, allow your terminal or browser under System Settings, Privacy & Security, "
            "Microphone."
        )
        # None once it has been heard.
        self._zeros: int | None = 0

    @property
    def warning(self) -> str | None:
        return self._warning if (self._zeros or 0) >= _MUTED_AFTER else None

    def check(self, block: Audio) -> None:
        if self._zeros is None:
            return
        warned = self.warning
        self._zeros = None if block.any() else self._zeros + len(block)
        if self.warning and not warned:
            notices.notify(self.warning)


class PersonTransport(Transport):
    """What a line to a person does with their microphone and speaker, wherever those are."""

    def __init__(self, microphone: str, guard: PassThrough, sink: CallSink, duration_s: float | None) -> None:
        super().__init__(sink)
        self._guard = guard
        self._muted = MutedMicrophone(microphone)
        self._duration_ms = float("inf") if duration_s is None else duration_s * 1000
        self._played: deque[tuple[int, Pcm]] = deque()
        self._next_window = 0

    @property
    def notes(self) -> list[str]:
        """What a reader of the call so far must know of its devices."""
        return [self._muted.warning] if self._muted.warning else []

    @abstractmethod
    def _blocks(self, lead_ms: float) -> AsyncGenerator[tuple[Audio, float]]:
        """Starts the clock with the first sample at `lead_ms`, and gives each block with its arrival."""

    def _gap_doubt(self, start_ms: float, end_ms: float) -> Doubt:
        return stall_doubt(start_ms, end_ms)

    async def frames(self) -> AsyncGenerator[CallerFrame]:
        heard = np.zeros(0, np.float32)
        last_ms: float | None = None
        # The guard's delay is taken off the clock, so that speech lies where it was spoken.
        async with aclosing(self._blocks(self._guard.delay / SAMPLES_PER_MS)) as blocks:
            async for block, arrived_ms in blocks:
                self._muted.check(block)
                # A stall stops the device's thread too, so only the gap between blocks shows it.
                if last_ms is not None and arrived_ms - last_ms >= DOUBTFUL_STALL_MS:
                    self.sink.mark(self._gap_doubt(last_ms, arrived_ms))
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
        return self._next_window * WINDOW_MS

    def _pull(self, window: int) -> Pcm | None:
        """Gives the speaker its next window, perhaps on the speaker's thread."""
        pcm, self._next_window = self.playout.pull(float(window * WINDOW_MS)), window + 1
        if pcm is not None:
            self._played.append((window, pcm))
        return pcm

    def _lay_down_played(self) -> None:
        while self._played:
            self.stereo.place_agent(*self._played.popleft())


class LiveTransport(PersonTransport):
    def __init__(
        self,
        devices: tuple[Device, Device],
        guard: PassThrough,
        sink: CallSink,
        unreported_ms: float = 0,
        duration_s: float | None = None,
    ) -> None:
        super().__init__(repr(devices[0].name), guard, sink, duration_s)
        self._devices = devices
        self._unreported_ms = unreported_ms

    async def _blocks(self, lead_ms: float) -> AsyncGenerator[tuple[Audio, float]]:
        with (
            closing(Microphone(self._devices[0], self.clock)) as microphone,
            closing(Speaker(self._devices[1], self.clock, self._pull, self._unreported_ms)) as speaker,
        ):
            begun = False
            async with aclosing(microphone.blocks(lead_ms)) as blocks:
                async for block in blocks:
                    if not begun:
                        begun = True
                        self.sink.start(self.clock.epoch_ns)
                        speaker.begin()
                    speaker.check()
                    yield block
