"""Plain `watch` over many simulated calls: its memory and handles as they go by, and what it stores."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.support.harness import print_table
from tests.support import scripted_tap
from tests.support.running import TURNSCOPE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=3)
    flags = parser.parse_args()
    # One call more, so that the last sample is taken while `watch` is still watching.
    workers = [",".join(["turn"] * flags.turns)] * (flags.calls + 1)
    rows = []
    with tempfile.TemporaryDirectory() as name:
        command = [TURNSCOPE, "watch", "--out", name, "--", sys.executable, scripted_tap.__file__, *workers]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as watch:
            process = psutil.Process(watch.pid)
            for count in (flags.calls // 10, flags.calls // 2, flags.calls):
                while not Path(name, f"call-{count}", "report.html").exists():
                    assert watch.poll() is None
                    time.sleep(0.02)
                figures = (process.memory_info().rss / 1e6, process.num_fds(), process.num_threads())
                rows.append([f"{count:,}", *(f"{one:.0f}" for one in figures)])
        assert watch.returncode == 0
        size = sum(path.stat().st_size for path in Path(name).rglob("*") if path.is_file())
    print_table(["calls so far", "memory, MB", "file handles", "threads"], rows)
    print(f"It stored {size / 1000 / len(workers) / flags.turns:.1f} KB for each turn.")


if __name__ == "__main__":
    main()
