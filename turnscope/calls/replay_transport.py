"""The line for replay: a scripted caller paced in real time, and a simulated speaker."""

from collections.abc import AsyncGenerator

from turnscope.caller.network_simulation import Channel, ImpairedPlayout, Noise, one_way_ms
from turnscope.caller.pacing import FramePacer, Gate
from turnscope.caller.script import Script
from turnscope.caller.scripted_caller import ScriptedCaller
from turnscope.caller.settings import CallSettings
from turnscope.core.audio_format import FRAME, FRAME_MS, WINDOW_MS, to_pcm
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.marks.kinds import CallerSpeech, Mark
from turnscope.pipeline.transports.base import CallerFrame, Transport


class ReplayTransport(Transport):
    """The speaker takes a 5 ms window at a time, and each sounds a fixed delay after it was taken."""

    def __init__(
        self,
        script: Script,
        settings: CallSettings,
        seed: int,
        sink: CallSink,
        repeat: int = 1,
        gate: Gate | None = None,
    ) -> None:
        line = settings.line
        impaired = ImpairedPlayout(line, seed) if line.impairs else None
        super().__init__(sink, impaired)
        self._gate = gate
        self._uplink = Channel(line, seed, "up")
        self._noise = Noise(line, script.speech_rms, seed)
        downlink_ms = one_way_ms(line) - (impaired.delay_ms if impaired else 0)
        self._delay = round((settings.output.delay_ms + downlink_ms) / WINDOW_MS)
        # A prepared greeting starts at once, so this is time enough to hear it.
        first_wait_ms = settings.caller.gap_ms + FRAME_MS * 5 if settings.greeting.text else 0
        self._caller = ScriptedCaller(
            script,
            script.repeated(repeat),
            settings.caller,
            seed,
            self._note,
            first_wait_ms,
            repeatable=settings.stt.provider == "local",
        )
        self._taken: int | None = None

    async def frames(self) -> AsyncGenerator[CallerFrame]:
        if self._gate:
            await self._gate()
        self.clock.start()
        self.sink.start(self.clock.epoch_ns)
        self._taken, pacer = 0, FramePacer(self.clock)
        while not self._caller.finished:
            due_ms = await pacer.next_frame()
            self.catch_up()
            pcm = to_pcm(self._noise.under(self._caller.speak(FRAME)))
            resets, self._caller.wants_context_reset = self._caller.wants_context_reset, False
            yield CallerFrame(pcm, due_ms, resets, self._uplink.process(pcm))

    def catch_up(self) -> None:
        now_ms = self.clock.now_ms()
        while self._taken is not None and self._taken * WINDOW_MS <= now_ms:
            sounds_at = self._taken + self._delay
            if (pcm := self.playout.pull(float(sounds_at * WINDOW_MS))) is not None:
                self.stereo.place_agent(sounds_at, pcm)
            self._taken += 1

    def on_mark(self, mark: Mark) -> None:
        self._caller.on_mark(mark)

    def hang_up(self) -> float:
        taken, self._taken = self._taken or 0, None
        return (taken + self._delay) * WINDOW_MS

    def _note(self, sound: CallerSpeech) -> None:
        self.sink.mark(sound.replace(uplink_ms=self._uplink.delay_ms) if self._uplink.delay_ms else sound)
