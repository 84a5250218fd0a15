"""A long call's memory and drift, and the time to report a run of 10,000 turns."""

import argparse
import json
import signal
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from benchmarks.support.harness import print_table
from tests.support.running import QUESTION, TURNSCOPE, agent_sounds, position_of
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.summary import summarize
from turnscope.results.reader import Run, open_run

EARLY_S = 180
TURNS = 10_000


def hold_call(folder: Path, minutes: float) -> tuple[float, float]:
    """Its memory in MB, early and at the end."""
    command = [TURNSCOPE, "replay", "--preset", "sim", "--set", "vad.provider=silero", "--repeat", "1000"]
    with subprocess.Popen([*command, "--out", folder], stdout=subprocess.DEVNULL) as process:
        sizes = []
        for seconds in (EARLY_S, minutes * 60 - EARLY_S + 5):
            time.sleep(seconds)
            sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        process.send_signal(signal.SIGINT)
    return sizes[0], sizes[1]


def drift_rows(run: Run) -> list[list[str]]:
    wav = run.folder / "call.wav"
    starts = np.array([start for start, _ in agent_sounds(wav)])
    answered = [record for record in run.records if record.first_audio_ms is not None]
    agent = max(np.abs(starts - record.first_audio_ms).min() for record in answered)
    asked = [record for record in answered if record.source == QUESTION.audio.name]
    caller = max(
        abs(
            position_of(QUESTION.audio, wav, one.speech_start_ms)
            + QUESTION.speech[0] * 1000
            - one.speech_start_ms
        )
        for one in asked
    )
    # The pipeline's marks come from the clock, and the speech's end from the sample count.
    first, last = (np.median([one.stages["vad"] for one in own]) for own in (asked[:8], asked[-8:]))
    return [
        [f"first audio against `call.wav`, worst of {len(answered)}", f"{agent:.1f} ms"],
        [f"the caller's onset against `call.wav`, worst of {len(asked)}", f"{caller:.1f} ms"],
        ["`vad` on one clip, last eight less first eight", f"{last - first:+.1f} ms"],
    ]


def report_seconds(run: Run, folder: Path) -> float:
    """The call's own records, repeated, beside its audio."""
    folder.mkdir()
    records: list[TurnRecord] = [
        record.model_copy(update={"turn": number})
        for number, record in enumerate(islice(cycle(run.records), TURNS), 1)
    ]
    (folder / "turns.jsonl").write_text(
        "".join(json.dumps(one.model_dump(mode="json")) + "\n" for one in records)
    )
    (folder / "call.wav").symlink_to(run.folder.resolve() / "call.wav")
    run.manifest.model_copy(update={"summary": summarize(records)}).save(folder)
    start = time.perf_counter()
    subprocess.run([TURNSCOPE, "report", folder], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/long-call"))
    parser.add_argument("--minutes", type=float, default=30)
    arguments = parser.parse_args()
    early, late = hold_call(arguments.out, arguments.minutes)
    run = open_run(arguments.out)
    rows = [
        [
            f"memory at {arguments.minutes:g} minutes against 3",
            f"{late / early:.3f} ({late:.0f} and {early:.0f} MB)",
        ]
    ]
    with tempfile.TemporaryDirectory() as scratch:
        seconds = report_seconds(run, Path(scratch, "run"))
    print_table(
        ["figure", ""], [*rows, *drift_rows(run), [f"`report` on {TURNS:,} turns", f"{seconds:.1f} s"]]
    )


if __name__ == "__main__":
    main()
