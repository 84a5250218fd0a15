"""How often `compare` is right about real models, on a quiet machine and on a contended one."""

import argparse
import asyncio
import itertools
import subprocess
import sys
from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.support.corpus import recordings
from benchmarks.support.harness import once, print_table, replay, share
from turnscope.audio_fixtures.scenario import Entry
from turnscope.config.loading import load_settings
from turnscope.core.dialogue import Message, ReplyItem, Request
from turnscope.core.process import prepare_process
from turnscope.judging.compare import compare
from turnscope.judging.samples import ComparedRun, compared
from turnscope.pipeline.call import run_call
from turnscope.pipeline.providers.interfaces import LlmProvider
from turnscope.pipeline.stack import open_stack
from turnscope.results.reader import Run

SHIFT_MS = 60
# With no guessing and a plain time-out, every model's time is in the wait. That is the hard case.
SETTINGS = [
    "turn.speculate=false",
    "turn.provider=silence",
    "turn.word_cues=false",
    "turn.silence_ms=300",
    "llm.max_tokens=4",
    "caller.gap_ms=300",
    "caller.patience_ms=6000",
]
# Programs that compete: one core for part of the time, one core, and two.
CONTENTION = ((1, 0.4), (1, 1.0), (2, 1.0), (1, 0.7))
BURN = """import sys, time
while True:
    until = time.monotonic() + 0.1 * float(sys.argv[1])
    while time.monotonic() < until: pass
    time.sleep(0.1 * (1 - float(sys.argv[1])))"""


class Delayed(LlmProvider):
    def __init__(self, llm: LlmProvider) -> None:
        self._llm = llm
        self.read_ahead = llm.read_ahead

    async def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[ReplyItem]:
        await asyncio.sleep(SHIFT_MS / 1000)
        async with aclosing(self._llm.respond(messages, request)) as items:
            async for item in items:
                yield item


@contextmanager
def competing(programs: int, duty: float) -> Iterator[None]:
    # They outlive their shell, so that they are not counted as the run's own children.
    started = f'"$0" -c "$1" {duty} >/dev/null 2>&1 & echo $!'
    ids = [
        subprocess.check_output(["sh", "-c", started, sys.executable, BURN], text=True).strip()
        for _ in range(programs)
    ]
    try:
        yield
    finally:
        if ids:
            subprocess.run(["kill", *ids], check=True)


async def play(
    arguments: argparse.Namespace, entries: list[Entry], kind: str, number: int, folder: Path
) -> Run:
    settings = load_settings(arguments.preset, None, SETTINGS)
    async with open_stack(settings) as stack:
        own = replace(stack, llm=Delayed(stack.llm)) if kind == "shifted" else stack
        with competing(*(CONTENTION[number % len(CONTENTION)] if kind == "contended" else (0, 0))):
            return await replay(folder, entries, settings, lambda line: run_call(own, line, asyncio.Event()))


async def measure(arguments: argparse.Namespace) -> None:
    found = sorted(recordings(arguments.recordings), key=lambda one: one[1]["seconds"])
    entries = [
        Entry(audio=path) for path, _ in itertools.islice(itertools.cycle(found[:15]), arguments.turns)
    ]
    runs: dict[str, list[Run]] = {"quiet": [], "contended": [], "shifted": []}
    for number, kind in itertools.product(range(arguments.rounds), runs):
        folder = arguments.out / f"{kind}-{number}"
        runs[kind].append(await once(folder, partial(play, arguments, entries, kind, number)))
    quiet, contended, shifted = (list(map(compared, own)) for own in runs.values())
    cases = {
        "unchanged, both quiet": itertools.permutations(quiet, 2),
        "unchanged, B contended": itertools.product(quiet, contended),
        "unchanged, A contended": itertools.product(contended, quiet),
        f"B's LLM {SHIFT_MS} ms slower, both quiet": itertools.product(quiet, shifted),
    }
    verdicts = ("regression", "inconclusive", "no change", "improvement")
    rows = []
    for name, own in cases.items():
        pairs = list(own)
        counts = Counter(compare(a, b).verdict for a, b in pairs)
        blind = sum(compare(_without_speed(a), b).regression for a, b in pairs)
        rows.append([name, *map(str, (len(pairs), *(counts[one] for one in verdicts), blind))])
    print_table(["", "pairs", *verdicts, "regression, if no speed were recorded"], rows)
    print("The LLM was named in", share([compare(a, b).stage == "llm" for a in quiet for b in shifted]))
    first, *others = runs["quiet"]
    same = [
        (a.transcript, a.reply) == (b.transcript, b.reply)
        for run in others
        for a, b in zip(first.records, run.records, strict=True)
    ]
    print("Turns of the quiet runs with the first one's words:", share(same))


def _without_speed(run: ComparedRun) -> ComparedRun:
    return replace(run, manifest=run.manifest.model_copy(update={"machine": None}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/false-alarms"))
    parser.add_argument("--preset", default="local")
    parser.add_argument("--recordings", default="turns")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--turns", type=int, default=30)
    prepare_process()
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
