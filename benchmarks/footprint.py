"""Time and peak memory of whole commands, each beside Python's own start or the length of its audio."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.support.corpus import recordings
from benchmarks.support.harness import print_table
from tests.support.running import TURNSCOPE
from turnscope.audio_fixtures.two_sides import read_sides
from turnscope.core.audio_format import Audio


def cost(*command: str | Path, **env: str) -> tuple[float, float]:
    """Seconds and megabytes. A small parent runs it, since a child starts from its parent's peak."""
    script = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    peak_kb = subprocess.check_output([sys.executable, "-S", "-c", script, *command], env=os.environ | env)
    return time.perf_counter() - start, int(peak_kb) / 1000


def real_call() -> Audio:
    (caller, _), (agent, line) = recordings("calls")[:2]
    return np.concatenate(list(read_sides(caller, agent, 8000, offset_s=line["call_offset_s"])))


def write_hour(path: Path) -> None:
    call = real_call()
    with soundfile.SoundFile(path, "w", 8000, 2) as file:
        while file.frames < 3600 * 8000:
            file.write(call)


def folder_cost(folder: Path, count: int) -> tuple[float, float]:
    """For so many copies of the last 10 s of talk in a call. The memory is the largest process's."""
    (calls := folder / f"calls-{count}").mkdir()
    soundfile.write(first := calls / "0.wav", real_call()[36 * 8000 : 46 * 8000], 8000)
    for number in range(1, count):
        os.link(first, calls / f"{number}.wav")
    return cost(TURNSCOPE, "analyze", calls, "--out", folder / f"result-{count}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_hour(hour := Path(name, "hour.wav"))
        costs = {
            "`python -c pass`": np.median([cost(sys.executable, "-c", "pass") for _ in range(9)], axis=0),
            "`turnscope --help`": np.median([cost(TURNSCOPE, "--help") for _ in range(9)], axis=0),
            "`turnscope analyze`, an hour": cost(TURNSCOPE, "analyze", hour, "--out", Path(name, "analysis")),
            "`turnscope analyze`, 20 calls": folder_cost(Path(name), 20),
            "`turnscope analyze`, 200 calls": folder_cost(Path(name), 200),
            "the demo, converting its models": cost(
                TURNSCOPE, "replay", "--out", Path(name, "demo"), TURNSCOPE_CACHE=f"{name}/cache"
            ),
        }
    print_table(
        ["command", "s", "peak MB"], [[name, f"{s:.2f}", f"{mb:,.0f}"] for name, (s, mb) in costs.items()]
    )


if __name__ == "__main__":
    main()
