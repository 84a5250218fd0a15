"""`live`'s latency against a separate recording of both sides, on PulseAudio null sinks."""

import signal
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from benchmarks.support.harness import print_table
from tests.support.pulse import open_room
from tests.support.running import QUESTION, agent_sounds, position_of
from turnscope.results.reader import open_run

TURNS = 8
RATE = 48_000


def main() -> None:
    with tempfile.TemporaryDirectory() as name, open_room() as room:
        raw, recording = Path(name, "room.raw"), Path(name, "room.wav")
        call = room.live(Path(name, "run"), "sim", ["llm.reply=Fine, thanks.", "vad.provider=silero"])
        with raw.open("wb") as file:
            options = ["--device=room.monitor", "--format=s16le", f"--rate={RATE}", "--latency-msec=30"]
            recorder = room.spawn("parec", *options, stdout=file)
            for turn in range(TURNS):
                room.say(QUESTION.audio)
                call.wait_for("turn_end", turn + 1)
            recorder.send_signal(signal.SIGINT)
            recorder.wait()
        call.hang_up()
        both = np.fromfile(raw, np.int16)
        soundfile.write(
            recording, soxr.resample(both[: len(both) // 2 * 2].reshape(-1, 2), RATE, 16000), 16000
        )
        run = open_run(call.folder)
        placed, whole = [], []
        for record, (start_ms, _) in zip(run.records, agent_sounds(recording), strict=True):
            near_ms = start_ms - (record.first_audio_ms - record.speech_start_ms)
            clip_ms = position_of(QUESTION.audio, recording, near_ms)
            own_clip_ms = position_of(QUESTION.audio, call.folder / "call.wav", record.speech_start_ms)
            placed.append((record.first_audio_ms - own_clip_ms) - (start_ms - clip_ms))
            whole.append(record.latency_ms - (start_ms - clip_ms - QUESTION.speech[1] * 1000))
    errors = {"`latency_ms`": whole, "the same, less the error of its automatic edge": placed}
    rows = [[name, f"{np.median(one):+.1f}", f"{max(one, key=abs):+.1f}"] for name, one in errors.items()]
    print_table([f"reported minus recorded, ms (n={TURNS})", "median", "worst"], rows)
    print(run.manifest.health)


if __name__ == "__main__":
    main()
