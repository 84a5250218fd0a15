"""`replay --like` against the run that it imitates, and against a real rerun with one stage changed."""

import argparse
import json
import subprocess
from pathlib import Path

from benchmarks.harness import print_table, real_turns
from tests.support import TURNSCOPE, set_flags
from tests.vendors import Vendors
from turnscope.runs.reader import open_run

SLOW_MS, FAST_MS = 600, 100


def median_ms(out: Path, *arguments: object) -> float:
    subprocess.run([TURNSCOPE, "replay", *map(str, arguments), "--out", out], check=True, capture_output=True)
    return open_run(out).summary.latency_ms.p50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/what-if"))
    parser.add_argument("--turns", type=int, default=11)
    arguments = parser.parse_args()
    out = arguments.out
    out.mkdir(parents=True)
    entries = real_turns()[0][: arguments.turns]
    (scenario := out / "scenario.toml").write_text(
        "".join(f"[[turn]]\naudio = {json.dumps(str(one.audio))}\n" for one in entries)
    )
    fast = [scenario, "--preset", "fast", "--set", "llm.max_tokens=10"]
    local_ms = median_ms(out / "local", *fast)
    with Vendors() as server:
        # Real Whisper and Piper, around an LLM whose speed can be set.
        remote = [*fast, *set_flags(["llm.provider=openai", f"llm.base_url={server.url}/v1", "llm.model=m"])]
        server.reply, server.delay_s = "See the Forum first, please.", SLOW_MS / 1000
        slow_ms = median_ms(out / "slow", *remote)
        server.delay_s = FAST_MS / 1000
        rerun_ms = median_ms(out / "rerun", *remote)
    cases = {
        "`fast`, nothing changed": (local_ms, ["--like", out / "local"]),
        f"an LLM of {SLOW_MS} ms, nothing changed": (slow_ms, ["--like", out / "slow"]),
        f"the same, with `llm.latency_ms={FAST_MS}`": (
            rerun_ms,
            ["--like", out / "slow", "--set", f"llm.latency_ms={FAST_MS}"],
        ),
    }
    rows = []
    for number, (name, (real_ms, flags)) in enumerate(cases.items()):
        like_ms = median_ms(out / f"like-{number}", *flags)
        rows.append([name, f"{real_ms:,.0f}", f"{like_ms:,.0f}", f"{like_ms / real_ms - 1:+.1%}"])
    print_table(["median latency, ms", "real", "`--like`", "error"], rows)
    print(f"Subtracting would predict {slow_ms - SLOW_MS + FAST_MS:,.0f} ms.")


if __name__ == "__main__":
    main()
