"""A Pipecat setup file that times the same stretch of each turn in a bot, whether or not it is watched.

From outside, the VAD's windows and Smart Turn's inference vary by far more than the observer adds.
"""

from pathlib import Path

from pipecat.frames import frames
from pipecat.observers.base_observer import BaseObserver, FramePushed

# The wait for the transcript, and the wait from the turn's end to the first audio.
STRETCHES = {
    frames.TranscriptionFrame: frames.VADUserStoppedSpeakingFrame,
    frames.BotStartedSpeakingFrame: frames.UserStoppedSpeakingFrame,
}


class Stopwatch(BaseObserver):
    def __init__(self) -> None:
        super().__init__(observe_every_push=False)
        self._seen_ns: dict[type, int] = {}

    async def on_push_frame(self, data: FramePushed) -> None:
        seen = self._seen_ns
        seen[type(data.frame)] = data.timestamp
        if isinstance(data.frame, frames.BotStartedSpeakingFrame) and seen.keys() >= {
            *STRETCHES,
            *STRETCHES.values(),
        }:
            with Path("waits.txt").open("a") as file:
                print(sum(seen[end] - seen[start] for end, start in STRETCHES.items()) / 1e6, file=file)
            seen.clear()


async def setup_pipeline_worker(worker) -> None:
    worker.add_observer(Stopwatch())


async def setup_worker_runner(runner) -> None:
    pass
