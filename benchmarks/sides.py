"""How often `analyze` is right about who is who, and about how two files of unequal length line up."""

import argparse
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.support.built_calls import CONDITIONS, Random, build_call, voices
from benchmarks.support.corpus import recordings
from benchmarks.support.harness import print_table
from turnscope.analyze.job import AnalysisOptions, RecordingJob
from turnscope.audio_fixtures.audio import read_mono
from turnscope.audio_fixtures.two_sides import read_sides
from turnscope.core.audio_format import RATE, Audio
from turnscope.core.errors import InputError

OUTCOMES = ("right", "right, in doubt", "refused", "wrong, in doubt", "wrong")
DIFFERENCES_S = ((0.5, 1.5), (1.5, 5), (5, 15))


def outcome(sides: list[Audio], right: bool | str, caller_channel: str | None = None) -> str:
    """`right` is whether the sides are, or the words in which the true alignment is reported."""
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, "first.wav"), Path(name, "second.wav")]
        for file, side in zip(files, sides, strict=True):
            soundfile.write(file, side.clip(-1, 1), RATE)
        try:
            with RecordingJob(files[0], files[1], AnalysisOptions(caller_channel)).opened() as (call, _):
                if isinstance(right, str):
                    right = f"taken to {right}" in " ".join(call.notes + call.warnings)
                return ("right" if right else "wrong") + ", in doubt" * bool(call.doubts)
        except InputError:
            return "refused"


def trials(call: Audio, greeting_end: int, random: Random) -> Iterator[tuple[str, str]]:
    yield "the right way round", outcome(list(call.T), True)
    yield "the same, with no greeting", outcome(list(call[greeting_end:].T), True)
    yield "swapped", outcome(list(call.T[::-1]), False)
    for low_s, high_s in DIFFERENCES_S:
        sides, longer, early = list(call.T), random.integers(2), random.random() < 0.5
        extra = round(random.uniform(low_s, high_s) * RATE)
        sides[longer] = np.pad(sides[longer], (extra, 0) if early else (0, extra))
        yield f"one file {low_s:g} to {high_s:g} s longer", outcome(sides, "end" if early else "start", "1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=54)
    parser.add_argument("--tuning", action="store_true", help="Use the seed and voices that were tuned on.")
    flags = parser.parse_args()
    cast, dishes = voices(held_out=not flags.tuning), read_mono(recordings("noise")[0][0], RATE)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for number in range(flags.calls):
        random = np.random.default_rng([0 if flags.tuning else 3, number])
        call = build_call(cast, dishes, CONDITIONS[number % len(CONDITIONS)], random)
        for trial, found in trials(call.audio, round(call.greeting_end_ms * 16), random):
            counts[f"built, {trial}"][found] += 1
    sides = recordings("calls")
    for (caller, _), (agent, line) in zip(sides[::2], sides[1::2], strict=True):
        audio = np.concatenate(list(read_sides(caller, agent, RATE, offset_s=line["call_offset_s"])))
        greeting = next(label for label in line["labels"] if "[" not in label["text"])
        for trial, found in trials(audio, round((greeting["end"] + line["call_offset_s"]) * RATE), random):
            counts[f"real, {trial}"][found] += 1
    print_table(
        ["calls", *OUTCOMES], [[name, *(str(own[one]) for one in OUTCOMES)] for name, own in counts.items()]
    )


if __name__ == "__main__":
    main()
