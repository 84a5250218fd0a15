"""`watch --call` on the example bots, whose services have known delays: its error, and what the tap costs."""

import argparse
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import turnscope
from benchmarks.support.harness import print_table
from tests.support.bots import watch_call_command
from tests.support.running import QUESTION, TURNSCOPE, agent_sounds
from tests.support.vendors.server import Vendors

FRAMEWORKS = ["pipecat-oldest", "pipecat-newest", "livekit"]
TOOL_MS = 400
CALLER = ["caller.greeting_ms=8000", "caller.reply_end_ms=700", "caller.gap_ms=300"]
# The bot is still started and called by `watch`, but nothing is put into its pipeline.
NO_TAP = """import _turnscope_taps.livekit, _turnscope_taps.startup
_turnscope_taps.livekit.patch_livekit = _turnscope_taps.startup.watch_pipecat = lambda *_: None
"""
KNOWN_DELAYS = Path(__file__).parent / "support/known_delays.py"


@dataclass
class Call:
    run: turnscope.Run
    bot_cpu: float
    watch_cpu: float


def call(framework: str, folder: Path, vendors: Vendors, turns: int, tapped: bool) -> Call:
    folder.mkdir()
    shutil.copy(KNOWN_DELAYS, folder)
    changes = {"API = {": f"import {KNOWN_DELAYS.stem}\nAPI = {{"}
    changes |= {} if tapped else {"import asyncio\n": f"{NO_TAP}import asyncio\n"}
    command, variables = watch_call_command(framework, folder, f"{vendors.url}/v1", changes)
    flags = [*["--play", QUESTION.audio] * turns, "--out", folder / "run"]
    flags += [part for setting in CALLER for part in ("--set", setting)]
    samples = []
    with (
        (folder / "watch.out").open("w") as out,
        psutil.Popen(
            [TURNSCOPE, "watch", *flags, *command],
            env=os.environ | variables,
            stdout=out,
            stderr=subprocess.STDOUT,
        ) as watch,
    ):
        while watch.poll() is None:
            try:
                bot_s = sum(sum(one.cpu_times()[:2]) for one in watch.children(recursive=True))
                samples.append((time.time() * 1000, bot_s, sum(watch.cpu_times()[:2])))
            except psutil.Error:
                continue
            time.sleep(0.2)
    assert watch.returncode == 0, f"see {folder / 'watch.out'}"
    run = turnscope.open_run(folder / "run")
    # From the first reply on, as the first turn imports and connects.
    span_ms = run.manifest.epoch_ns / 1e6 + np.array([run.records[i].first_audio_ms for i in (0, -1)])
    at_ms, *used_s = np.array(samples).T
    return Call(run, *(np.ptp(np.interp(span_ms, at_ms, used)) / np.ptp(span_ms) * 1e5 for used in used_s))


def errors(run: turnscope.Run) -> list[dict[str, float]]:
    """Reported less true, for each turn."""
    heard = np.array([start for start, _ in agent_sounds(run.folder / "call.wav", gap_ms=600)])
    epoch_ms, found = run.manifest.epoch_ns / 1e6, []
    held = (run.folder.parent / f"{KNOWN_DELAYS.stem}.txt").read_text().splitlines()
    for record in run.records:
        true = {"stt": 0.0, "llm": 0.0, "tool": TOOL_MS, "tts": 0.0}
        for stage, start_ms, end_ms in map(str.split, held):
            if record.speech_end_ms < float(start_ms) - epoch_ms < record.first_audio_ms:
                true[stage] += float(end_ms) - float(start_ms)
        wait_ms = heard[heard > record.speech_end_ms][0] - record.speech_end_ms
        found.append(
            {f"`{stage}`": record.stages[stage] - ms for stage, ms in true.items()}
            | {
                "`latency_ms`": record.latency_ms - wait_ms,
                "the framework's own figure": record.framework_latency_ms - wait_ms,
            }
        )
    return found


def measure(framework: str, out: Path, rounds: int, turns: int) -> dict[str, str]:
    calls: dict[bool, list[Call]] = {True: [], False: []}
    with Vendors() as vendors, ThreadPoolExecutor() as threads:
        vendors.reply, vendors.token_s = "Half past seven.", 0
        for number in range(rounds):
            # Side by side, since the machine's speed drifts by more than the tap costs.
            pair = {
                tapped: threads.submit(
                    call, framework, out / f"{framework}-{number}-{name}", vendors, turns, tapped
                )
                for tapped, name in ((True, "tapped"), (False, "plain"))
            }
            for tapped, running in pair.items():
                calls[tapped].append(running.result())
    # A bot's first request to each service also builds its client, which is a real wait of unknown length.
    found = [turn for one in calls[True] for turn in errors(one.run)[1:]]
    column = {"version": calls[True][0].run.manifest.versions["bot"], "turns": str(len(found))}
    for name in found[0]:
        off = [turn[name] for turn in found]
        column[name] = f"{np.median(off):+.0f} ({max(off, key=abs):+.0f})"
    with_tap, without = (np.mean([one.bot_cpu for one in calls[tapped]]) for tapped in (True, False))
    column["the tap, % of a core"] = f"{with_tap - without:+.1f} ({with_tap:.1f} and {without:.1f})"
    column["`watch --call` itself, % of a core"] = f"{np.mean([one.watch_cpu for one in calls[True]]):.1f}"
    return column


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", default=FRAMEWORKS, help=", ".join(FRAMEWORKS))
    parser.add_argument("--out", type=Path, default=Path("runs/watching"))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--turns", type=int, default=7)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    columns = [
        measure(framework, arguments.out.resolve(), arguments.rounds, arguments.turns)
        for framework in arguments.frameworks
    ]
    heading, *rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    print_table(["", *heading[1:]], rows)


if __name__ == "__main__":
    main()
