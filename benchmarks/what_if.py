"""`replay --like` against the run that it imitates, and against a real rerun with one stage changed."""

import argparse
import json
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.support.harness import latency, print_table, real_turns
from tests.support.running import TURNSCOPE, set_flags
from tests.support.vendors.server import Vendors
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.results.reader import open_run

SLOW_MS, FAST_MS = 600, 100
# The real calls are short and alternate, so that the machine's drift falls on both alike.
TURNS_A_CALL = 3


def replay(out: Path, *arguments: object) -> list[TurnRecord]:
    subprocess.run([TURNSCOPE, "replay", *map(str, arguments), "--out", out], check=True, capture_output=True)
    return open_run(out).records


def scenario(path: Path, entries: Iterable) -> list[object]:
    path.write_text("".join(f"[[turn]]\naudio = {json.dumps(str(entry.audio))}\n" for entry in entries))
    return [path, "--preset", "fast", *set_flags(["llm.max_tokens=8", "caller.patience_ms=4000"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/what-if"))
    parser.add_argument("--turns", type=int, default=12)
    arguments = parser.parse_args()
    out, entries = arguments.out, real_turns()[0][: arguments.turns]
    out.mkdir(parents=True)
    local = replay(out / "local", *scenario(out / "all.toml", entries))
    real: dict[int, list[TurnRecord]] = {SLOW_MS: [], FAST_MS: []}
    with Vendors() as server:
        # Real Whisper and Piper, around an LLM whose speed can be set.
        remote = set_flags(["llm.provider=openai", f"llm.base_url={server.url}/v1", "llm.model=m"])
        server.reply = "See the Forum first."
        for call, start in enumerate(range(0, len(entries), TURNS_A_CALL)):
            flags = scenario(out / f"{call}.toml", entries[start : start + TURNS_A_CALL])
            for first_token_ms in list(real)[:: -1 if call % 2 else 1]:
                server.delay_s = first_token_ms / 1000
                real[first_token_ms] += replay(out / f"{first_token_ms}-{call}", *flags, *remote)
    slow_runs, changed = sorted(out.glob(f"{SLOW_MS}-*")), f"llm.latency_ms={FAST_MS}"
    cases = {
        "`fast`, nothing changed": (local, [out / "local"], []),
        f"an LLM of {SLOW_MS} ms, nothing changed": (real[SLOW_MS], slow_runs, []),
        f"the same, with `{changed}`": (real[FAST_MS], slow_runs, ["--set", changed]),
    }

    def row(number: int, name: str) -> list[str]:
        records, runs, flags = cases[name]
        like = [
            one for run in runs for one in replay(out / f"like-{number}-{run.name}", "--like", run, *flags)
        ]
        real_ms, like_ms = latency(records, 50), latency(like, 50)
        return [name, f"{real_ms:,.0f}", f"{like_ms:,.0f}", f"{like_ms / real_ms - 1:+.1%}"]

    # These are simulated, and mostly wait.
    with ThreadPoolExecutor() as pool:
        print_table(["median latency, ms", "real", "`--like`", "error"], list(pool.map(row, range(3), cases)))


if __name__ == "__main__":
    main()
