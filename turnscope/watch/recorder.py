"""A watched call's frames, into a run folder. It works a second behind the call, on the observer's thread."""

import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from pipecat.frames.frames import InputAudioRawFrame
from pipecat.observers.base_observer import FramePushed
from pipecat.services.llm_service import LLMService
from pipecat.services.stt_service import STTService
from pipecat.services.tts_service import TTSService

from turnscope.core import compat, secrets
from turnscope.core.audio_format import FRAME, RATE, SAMPLES_PER_MS, Pcm, to_audio
from turnscope.core.resampling import Resampler
from turnscope.instrumentation.detection.caller_turn_detector import CallerTurnDetector
from turnscope.instrumentation.marks.kinds import CallEnd
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.instrumentation.telemetry.export import resource_attributes
from turnscope.results.manifest import Manifest
from turnscope.results.reader import Run
from turnscope.results.writer import RunWriter
from turnscope.watch.speaker import mono
from turnscope.watch.tracing import collectors_in_bot
from turnscope.watch.tracker import Tracker

UNSEEN = (
    "Measured inside the bot. The network, and playout beyond its transport, cannot be seen, so callers wait "
    "longer than this. `turnscope call` times their side."
)
# Long enough to tell audio that is only late from audio that was never sent.
_BEHIND_MS = 1000
# The transport reports the agent's audio after it has sent it, so call.wav is written this much later still.
_AUDIO_BEHIND_MS = 200
_SLIP_MS = 20
# Each look goes over some audio again, and the CPU is the bot's.
_LOOK_EVERY_MS = 2000
_EXPORT_S = 1.0
_SERVICES = {"stt": STTService, "llm": LLMService, "tts": TTSService}


class Recorder:
    def __init__(
        self,
        epoch_ns: int,
        parent: Path,
        otlp: str | None,
        zipkin: str | None,
        trace_text: bool,
        prices: Mapping[str, float],
        on_turn: Callable[[TurnRecord], None] | None,
    ) -> None:
        for name, value in os.environ.items():
            if secrets.is_secret_name(name) and len(value) >= 8:
                secrets.remember(value)
        self._epoch_ns = epoch_ns
        self._parent = parent
        self._trace_text = trace_text
        self._prices = prices
        self._on_turn = on_turn or (lambda _: None)
        self._collectors = collectors_in_bot(otlp, zipkin)
        self._pushes: deque[FramePushed] = deque()
        # Each piece of the caller's audio, and where its arrival puts the start of the call.
        self._arrivals: deque[tuple[Pcm, float]] = deque()
        self._microphone: object = None
        self._resampler = Resampler(RATE, RATE)
        self._received_ms = self._slipped_ms = 0.0
        self._caller = np.zeros(0, np.int16)
        self._services: dict[str, dict[str, Any]] = {}
        self._call: _OpenCall | None = None

    def advance(self, pushes: Sequence[FramePushed], now_ms: float | None) -> None:
        """Takes the frames that have come. Times are the pipeline's. With no `now_ms` the call is over."""
        for push in pushes:
            self._sort(push)
        if self._call is None:
            if not self._arrivals or (now_ms is not None and now_ms < self._arrivals[0][1] + _BEHIND_MS):
                while (
                    now_ms is not None and self._pushes and self._pushes[0].timestamp / 1e6 < now_ms - 30_000
                ):
                    self._pushes.popleft()
                return
            self._call = self._open(min(origin_ms for _, origin_ms in self._arrivals))
        call = self._call
        last_ms = max(
            [
                self._received_ms + self._slipped_ms,
                *(one.timestamp / 1e6 - call.origin_ms for one in list(self._pushes)[-1:]),
            ]
        )
        until_ms = last_ms if now_ms is None else now_ms - call.origin_ms - _BEHIND_MS
        while self._pushes and (at_ms := self._pushes[0].timestamp / 1e6 - call.origin_ms) <= until_ms:
            call.tracker.see(max(at_ms, 0), self._pushes.popleft())
        call.tracker.advance(until_ms, over=now_ms is None)
        self._write_audio(call, until_ms - (0 if now_ms is None else _AUDIO_BEHIND_MS))
        call.check()

    def finish(self) -> Run | None:
        from turnscope.views.call_page import write_report

        run = None
        try:
            if call := self._call:
                call.stereo.finish()
                call.listener.mark(CallEnd(at_ms=call.stereo.length_ms))
                run = call.writer.finish()
        finally:
            deadline = time.monotonic() + _EXPORT_S
            for collector in self._collectors:
                collector.finish(deadline)
        if run:
            write_report(run)
        return run

    def _sort(self, push: FramePushed) -> None:
        frame = push.frame
        if isinstance(frame, InputAudioRawFrame):
            # One speaker's audio, from where it enters. Later processors may send copies.
            source = (push.source, frame.transport_source, getattr(frame, "user_id", None))
            self._microphone = self._microphone or source
            if source == self._microphone:
                if frame.sample_rate != self._resampler.from_rate:
                    self._resampler = Resampler(frame.sample_rate, RATE)
                self._received_ms += len(frame.audio) / 2 / frame.num_channels / frame.sample_rate * 1000
                self._arrivals.append(
                    (self._resampler.feed(mono(frame)), push.timestamp / 1e6 - self._received_ms)
                )
            return
        self._pushes.append(push)
        for name, kind in _SERVICES.items():
            if name not in self._services and isinstance(push.source, kind):
                prices = {
                    key.partition(".")[2]: price
                    for key, price in self._prices.items()
                    if key.startswith(f"{name}.")
                }
                described = {
                    "provider": type(push.source).__name__,
                    "model": compat.service_model(push.source),
                }
                self._services = self._services | {name: described | prices}
                if self._call:
                    self._call.writer.describe(settings=self._services)

    def _write_audio(self, call: "_OpenCall", until_ms: float) -> None:
        """Writes call.wav up to `until_ms`.

        By sample count, unless a whole second of arrivals says that audio was skipped or has run ahead.
        """
        while call.stereo.length_ms < until_ms:
            while len(self._caller) < FRAME:
                placed_ms = call.origin_ms + self._slipped_ms
                slip_ms = min((origin_ms for _, origin_ms in self._arrivals), default=placed_ms) - placed_ms
                if slip_ms > _SLIP_MS or not self._arrivals:
                    gap = round(min(slip_ms, 1000) * SAMPLES_PER_MS) if self._arrivals else FRAME
                    piece, moved = np.zeros(gap, np.int16), gap
                else:
                    piece = self._arrivals.popleft()[0]
                    moved = -min(round(-slip_ms * SAMPLES_PER_MS), len(piece)) if slip_ms < -_SLIP_MS else 0
                    piece = piece[-moved:]
                self._caller = np.concatenate([self._caller, piece])
                self._slipped_ms += moved / SAMPLES_PER_MS
            frame, self._caller = self._caller[:FRAME], self._caller[FRAME:]
            call.stereo.add_caller(frame)
            call.listener.audio(to_audio(frame))

    def _open(self, origin_ms: float) -> "_OpenCall":
        manifest = Manifest(
            command="watch",
            epoch_ns=self._epoch_ns + round(origin_ms * 1e6),
            resource=resource_attributes(),
            settings=self._services,
            trace_text=self._trace_text,
            jaeger_ui=next((one.jaeger_ui for one in self._collectors if one.jaeger_ui), None),
            notes=[UNSEEN],
        )
        return _OpenCall(
            origin_ms,
            lambda failed: RunWriter(
                _claim(self._parent), manifest, self._collectors, self._on_turn, on_failure=failed
            ),
        )


class _OpenCall:
    def __init__(self, origin_ms: float, open_writer: Callable[[Callable[[], None]], RunWriter]) -> None:
        self.origin_ms = origin_ms
        self._failed = False
        self.writer = open_writer(lambda: setattr(self, "_failed", True))
        self.listener = CallerTurnDetector(self.writer.mark, _LOOK_EVERY_MS)
        self.stereo = StereoRecorder(self.writer)
        self.tracker = Tracker(self.listener.mark, self.stereo)

    def check(self) -> None:
        if self._failed:
            self.writer.finish()


def _claim(parent: Path) -> Path:
    """Making the folder is the lock, since a bot's calls may be in several processes."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(sum(1 for _ in parent.glob("call-*")) + 1):
        with suppress(FileExistsError):
            (folder := parent / f"call-{number}").mkdir()
            break
    return folder
