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
from turnscope.audio_fixtures.two_sides import read_sides

TURNSCOPE = str(Path(sys.executable).with_name("turnscope"))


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


def write_hour(path: Path) -> None:
    (caller, _), (agent, line) = recordings("calls")[:2]
    call = np.concatenate(list(read_sides(caller, agent, 8000, offset_s=line["call_offset_s"])))
    with soundfile.SoundFile(path, "w", 8000, 2) as file:
        while file.frames < 3600 * 8000:
            file.write(call)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_hour(hour := Path(name, "hour.wav"))
        costs = {
            "`python -c pass`": np.median([cost(sys.executable, "-c", "pass") for _ in range(9)], axis=0),
            "`turnscope --help`": np.median([cost(TURNSCOPE, "--help") for _ in range(9)], axis=0),
            "`turnscope analyze`, an hour": cost(TURNSCOPE, "analyze", hour, "--out", Path(name, "analysis")),
            "the demo, converting its models": cost(
                TURNSCOPE, "replay", "--out", Path(name, "demo"), TURNSCOPE_CACHE=f"{name}/cache"
            ),
        }
    print_table(
        ["command", "s", "peak MB"], [[name, f"{s:.2f}", f"{mb:,.0f}"] for name, (s, mb) in costs.items()]
    )


if __name__ == "__main__":
    main()
