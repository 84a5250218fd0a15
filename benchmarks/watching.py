"""A stock Pipecat bot: `watch` against `call`, and what the observer costs it."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil

import turnscope
from benchmarks.support.harness import print_table
from tests.support.bots import running_bot
from tests.support.running import QUESTION, ROOT, TURNSCOPE, set_flags
from turnscope.instrumentation.stats import intervals

BOT = ROOT / "examples/twilio_bot.py"
CALLER = {"caller.greeting_ms": 1500, "caller.reply_end_ms": 700}
# Quick services, for the many turns that it takes to resolve a millisecond.
BRISK = [
    *(f"{service}.latency_ms=50" for service in ("stt", "llm", "tts")),
    "llm.tokens_per_s=200",
    "llm.reply=That is a fine thing to ask.",
]


def scenario(path: Path, turns: int) -> Path:
    """Each turn but the first is a barge-in."""
    entry = f'[[turn]]\naudio = "{QUESTION.audio}"\nspeech = {list(QUESTION.speech)}\n'
    path.write_text(
        "".join(entry + ("barge_in_after_ms = 600\n" if number else "") for number in range(turns))
    )
    return path


def cpu_s(bot: subprocess.Popen) -> float:
    """The bot's, and that of `watch` around it."""
    process = psutil.Process(bot.pid)
    return sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True)))


def measure(out: Path, api_url: str, rounds: int, turns: int) -> None:
    script = scenario(out / "scenario.toml", turns)
    outside = {"plain": [], "watched": []}
    cpu = {"plain": [], "watched": []}
    watch = [TURNSCOPE, "watch", "--out", out / "inside", "--"]
    for name in outside:
        (out / name).mkdir()
    with (
        running_bot(BOT, api_url, out / "plain") as plain,
        running_bot(BOT, api_url, out / "watched", watch) as watched,
    ):
        bots = {"plain": plain, "watched": watched}
        for bot in bots.values():
            turnscope.replay(QUESTION.audio, url=f"{bot.url}/ws", settings=CALLER)
        for number in range(rounds):
            for name in list(bots)[:: -1 if number % 2 else 1]:
                before_s = cpu_s(bots[name])
                run = turnscope.replay(
                    script, url=f"{bots[name].url}/ws", settings=CALLER, out=out / f"{name}-{number}"
                )
                cpu[name].append((cpu_s(bots[name]) - before_s) / run.records[-1].last_audio_ms * 100_000)
                outside[name] += run.records
    inside = [
        record
        for number in range(rounds)
        for record in turnscope.open_run(out / f"inside/call-{number + 2}").records
    ]
    pairs = list(zip(inside, outside["watched"], strict=True))
    latency = [seen.latency_ms - heard.latency_ms for seen, heard in pairs]
    stop = [seen.barge_in.stop_ms - heard.barge_in.stop_ms for seen, heard in pairs if heard.barge_in]
    rows = [
        [
            f"`{name}`, `watch` less `call` (n={len(gaps)})",
            f"median {np.median(gaps):+.0f} ms, worst {max(gaps, key=abs):+.0f}",
        ]
        for name, gaps in (("latency_ms", latency), ("stop_ms", stop))
    ]
    # Less the warm-up call's turn.
    waits = {name: np.loadtxt(out / name / "waits.txt")[1:].tolist() for name in outside}
    added = intervals.difference(waits["plain"], waits["watched"], intervals.trimmed_mean)
    figure = f"{added.estimate:+.1f} ms ({added.low:+.1f} to {added.high:+.1f})"
    rows.append([f"a turn, watched less plain (n={len(waits['plain'])} each)", figure])
    with_it, without = np.mean(cpu["watched"]), np.mean(cpu["plain"])
    rows.append(
        ["CPU watched less plain", f"{with_it - without:+.1f}% of a core ({with_it:.1f} and {without:.1f})"]
    )
    print_table(["figure", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/watching"))
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--turns", type=int, default=16)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    os.environ["PIPECAT_SETUP_FILES"] = str(Path(__file__).with_name("support") / "stopwatch.py")
    command = [
        sys.executable,
        "-m",
        "turnscope",
        "serve",
        "--port",
        "0",
        "--preset",
        "sim",
        *set_flags(BRISK),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            measure(
                arguments.out.resolve(), server.stdout.readline().strip(), arguments.rounds, arguments.turns
            )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
