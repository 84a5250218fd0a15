"""The true round trip from speaker to microphone, measured with a chirp."""

from contextlib import aclosing, closing
from dataclasses import dataclass

import numpy as np

from turnscope.core.audio_format import RATE, SAMPLES_PER_MS, WINDOW, WINDOW_MS, Audio, Pcm, to_pcm
from turnscope.core.clock import CallClock
from turnscope.core.errors import InputError
from turnscope.pipeline.transports.devices import Device
from turnscope.pipeline.transports.sound_card import Microphone, Speaker

CHIRPS = 5
_CHIRP_S = 0.1
_EVERY_WINDOWS = 1000 // WINDOW_MS
# How far before the time that the devices report a chirp may turn out to have sounded.
_EARLY = 100 * SAMPLES_PER_MS
# The match must stand this many times above what the rest of the recording gives.
_CLEAR_MATCH = 8


@dataclass(frozen=True)
class RoundTrip:
    """Medians over the chirps that were heard."""

    round_trip_ms: float
    # The part that the devices' timestamps do not own up to.
    unreported_ms: float
    spread_ms: float
    chirps_heard: int


def chirp() -> Audio:
    time = np.arange(round(_CHIRP_S * RATE)) / RATE
    sweep = np.sin(2 * np.pi * (400 * time + (3600 - 400) / _CHIRP_S / 2 * time**2))
    return np.asarray(0.4 * sweep * np.hanning(len(time)), np.float32)


async def measure_round_trip(microphone_device: Device, speaker_device: Device) -> RoundTrip:
    clock, signal = CallClock(), to_pcm(chirp())
    # For each chirp: when it was handed to the device, and the sample at which it should have sounded.
    sent: list[tuple[float, int]] = []
    pulls = 0

    def pull(window: int) -> Pcm | None:
        nonlocal pulls
        number, step = divmod(pulls, _EVERY_WINDOWS)
        pulls += 1
        if not 1 <= number <= CHIRPS or step * WINDOW >= len(signal):
            return None
        if step == 0:
            sent.append((clock.now_ms(), window * WINDOW))
        return signal[step * WINDOW : (step + 1) * WINDOW]

    heard: list[Audio] = []
    arrivals_ms = []
    with (
        closing(Microphone(microphone_device, clock)) as microphone,
        closing(Speaker(speaker_device, clock, pull)) as speaker,
    ):
        async with aclosing(microphone.blocks()) as blocks:
            async for block, arrived_ms in blocks:
                speaker.begin()
                heard.append(block)
                arrivals_ms.append(arrived_ms)
                if arrived_ms > (CHIRPS + 2) * _EVERY_WINDOWS * WINDOW_MS:
                    break
    recording, block_ends = np.concatenate(heard), np.cumsum([len(block) for block in heard])
    trips = []
    for handed_ms, expected in sent:
        start = expected - _EARLY
        match = np.abs(np.correlate(recording[start : start + _EVERY_WINDOWS * WINDOW], chirp(), "valid"))
        if match.max() > _CLEAR_MATCH * match.mean() + 1e-3:
            found = start + int(match.argmax())
            arrived_ms = arrivals_ms[int(np.searchsorted(block_ends, found, "right"))]
            trips.append((arrived_ms - handed_ms, (found - expected) / SAMPLES_PER_MS))
    # A chance match in noise would not fall at the same delay each time.
    usual_ms = np.median([unreported for _, unreported in trips] or [0])
    trips = [trip for trip in trips if abs(trip[1] - usual_ms) < 30]
    if len(trips) <= CHIRPS // 2:
        raise InputError(
            f"The microphone heard {len(trips)} of {CHIRPS} chirps. Turn the volume up and hold the speaker "
            "near the microphone, or choose other devices with --input and --output."
        )
    round_trip_ms, unreported_ms = np.median(trips, axis=0).round(1).tolist()
    return RoundTrip(round_trip_ms, unreported_ms, round(float(np.ptp(trips, axis=0)[0]), 1), len(trips))
