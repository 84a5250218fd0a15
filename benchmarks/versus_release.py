"""This checkout against an earlier release, in alternating runs of the two commands."""

import argparse
import os
import resource
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

import turnscope
from benchmarks.footprint import real_call
from benchmarks.support.harness import held_out_turns, print_table
from tests.support.running import TURNSCOPE
from turnscope.instrumentation.records.turn_record import TurnRecord

TURNS_A_CALL = 9
CALL_REPEATS = 10


def hint_to_audio_ms(record: TurnRecord) -> float:
    """Until the reply's first audio was ready, whether or not it then had to wait for the turn's end."""
    ends_ms = {wait.stage: wait.end_ms for wait in record.waits}
    return ends_ms["tts"] - ends_ms["vad"]


def measure(
    command: str | Path, folder: Path, clips: list[Path], call: Path, cache: Path | None
) -> dict[str, list[float]]:
    env = os.environ | ({"TURNSCOPE_CACHE": str(cache)} if cache else {})

    def run(name: str, *arguments: str | Path) -> list[TurnRecord]:
        subprocess.run([command, *arguments, "--out", folder / name], env=env, stdout=subprocess.DEVNULL)
        return [one for one in turnscope.open_run(folder / name).records if one.latency_ms is not None]

    real = run("real", "replay", *clips, "--preset", "fast", "--set", "llm.max_tokens=16")
    demo = run("demo", "replay")
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run("analysis", "analyze", call)
    return {
        "`fast`, hint of silence to first audio, ms": list(map(hint_to_audio_ms, real)),
        "the demo, the same": list(map(hint_to_audio_ms, demo)),
        **{
            f"the demo's `{stage}`, ms": [one.stages[stage] for one in demo]
            for stage in ("vad", "stt", "turn", "llm", "chunk", "tts")
        },
        "`analyze`, CPU ms": [1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the release's `turnscope` command, in an environment of its own")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    clips = [entry.audio for entry in held_out_turns()]
    found: list[dict[str, list[float]]] = [defaultdict(list), defaultdict(list)]
    with tempfile.TemporaryDirectory() as name:
        soundfile.write(call := Path(name, "call.wav"), np.tile(real_call(), (CALL_REPEATS, 1)), 8000)
        # The release converts its models in its own way.
        players = [(arguments.release, Path(name, "cache")), (TURNSCOPE, None)]
        for number in range(arguments.rounds):
            own = clips[number * TURNS_A_CALL :][:TURNS_A_CALL]
            for side in (1, 0) if number % 2 else (0, 1):
                command, cache = players[side]
                for figure, values in measure(
                    command, Path(name, f"{side}-{number}"), own, call, cache
                ).items():
                    found[side][figure] += values
    rows = []
    for figure in found[0]:
        then, now = (np.median(side[figure]) for side in found)
        rows.append([figure, f"{then:,.0f}", f"{now:,.0f}", f"{now / then:.2f}" if then else "-"])
    print_table(["median", "the release", "now", "ratio"], rows)


if __name__ == "__main__":
    main()
