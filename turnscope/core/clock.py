"""The one clock that a call's times are read from."""

import time


class CallClock:
    """Milliseconds from the first sample of call.wav, on the monotonic clock."""

    def __init__(self) -> None:
        self.start()

    def start(self, origin_ns: int | None = None) -> None:
        now_ns = time.perf_counter_ns()
        self.origin_ns = now_ns if origin_ns is None else origin_ns
        self.epoch_ns = time.time_ns() - (now_ns - self.origin_ns)

    def hold_back(self, ms: float) -> None:
        """Slows the clock, to keep step with a sound card whose second is not quite the computer's."""
        self.origin_ns += round(ms * 1e6)

    def now_ms(self) -> float:
        return self.ms_at(time.perf_counter_ns())

    def ms_at(self, perf_counter_ns: int) -> float:
        return (perf_counter_ns - self.origin_ns) / 1e6
