"""`live`'s latency against a separate recording of both sides, on PulseAudio null sinks."""

import argparse
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks.support.harness import print_table
from tests.support.browser import open_page
from tests.support.pulse import Room, open_room
from tests.support.running import QUESTION, agent_sounds, position_of
from tests.support.web_call import ALLOWED, web_call
from turnscope.results.reader import open_run

TURNS = 8
RATE = 48_000
AGENT = ["llm.reply=Fine, thanks.", "vad.provider=silero"]


@contextmanager
def on_devices(room: Room, folder: Path, overrides: list[str]) -> Iterator[Callable[[int], object]]:
    """Gives a function that waits until so many turns have ended."""
    call = room.live(folder, "sim", overrides)
    yield lambda count: call.wait_for("turn_end", count)
    call.hang_up()


@contextmanager
def in_browser(room: Room, folder: Path, overrides: list[str]) -> Iterator[Callable[[int], object]]:
    # Chromium offers no monitor as a microphone.
    room.pactl("load-module", "module-remap-source", "master=mouth.monitor", "source_name=microphone")
    room.pactl("set-default-source", "microphone")
    room.pactl("set-default-sink", "speaker")
    env = room.env | {"PULSE_SOURCE": "microphone"}
    with web_call(folder, overrides) as call, open_page(ALLOWED, env) as page:
        page.goto(call.url)
        page.click("#start")
        page.wait_for_selector("#hang-up")
        time.sleep(3)
        yield lambda count: page.wait_for_selector(f"#turns section:nth-child({count})")
        page.click("#hang-up")
        page.wait_for_selector("#report")
        call.terminate()
        call.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--web", action="store_true", help="Through `live --web` in Chromium.")
    parser.add_argument("--set", action="append", default=[], help="A setting, such as live.echo=off.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, open_room() as room:
        raw, recording, folder = Path(name, "room.raw"), Path(name, "room.wav"), Path(name, "run")
        calling = (in_browser if arguments.web else on_devices)(room, folder, [*AGENT, *arguments.set])
        with calling as wait_for_turns, raw.open("wb") as file:
            options = ["--device=room.monitor", "--format=s16le", f"--rate={RATE}", "--latency-msec=30"]
            recorder = room.spawn("parec", *options, stdout=file)
            for turn in range(TURNS):
                room.say(QUESTION.audio)
                wait_for_turns(turn + 1)
            recorder.send_signal(signal.SIGINT)
            recorder.wait()
        both = np.fromfile(raw, np.int16)
        soundfile.write(
            recording, soxr.resample(both[: len(both) // 2 * 2].reshape(-1, 2), RATE, 16000), 16000
        )
        run = open_run(folder)
        placed, whole = [], []
        for record, (start_ms, _) in zip(run.records, agent_sounds(recording), strict=True):
            near_ms = start_ms - (record.first_audio_ms - record.speech_start_ms)
            clip_ms = position_of(QUESTION.audio, recording, near_ms)
            own_clip_ms = position_of(QUESTION.audio, folder / "call.wav", record.speech_start_ms)
            placed.append((record.first_audio_ms - own_clip_ms) - (start_ms - clip_ms))
            whole.append(record.latency_ms - (start_ms - clip_ms - QUESTION.speech[1] * 1000))
    errors = {"`latency_ms`": whole, "the same, less the error of its automatic edge": placed}
    rows = [[name, f"{np.median(one):+.1f}", f"{max(one, key=abs):+.1f}"] for name, one in errors.items()]
    print_table([f"reported minus recorded, ms (n={TURNS})", "median", "worst"], rows)
    print(run.manifest.health)
    print(
        "Median playout, ms:", run.summary.stages["playout"].p50, "Turns in doubt:", run.summary.doubted_turns
    )


if __name__ == "__main__":
    main()
