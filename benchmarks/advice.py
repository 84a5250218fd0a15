"""Is the largest saving the best, and its saving right? Each change is really made, and the run repeated.

These are our own agent's stacks. `pasted_advice` has the watched bots.
"""

import argparse
import asyncio
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.support.harness import held_out_turns, once, print_table, replay_ours
from tests.support.running import TURNSCOPE, set_flags
from turnscope.audio_fixtures.scenario import BUNDLED, Entry, read_scenario
from turnscope.config.loading import load_settings
from turnscope.config.settings import Settings
from turnscope.core.process import prepare_process
from turnscope.instrumentation.stats.summary import Advice
from turnscope.results.reader import Run, open_run

REPLY = "llm.reply=We can seat the four of you by the window."
SPREAD = {"stt": 150, "llm": 300, "tts": 100}
SIMULATED = {
    "a slow LLM": ({"llm": 900}, []),
    "a slow STT, which hides the turn's wait": ({"stt": 800}, ["turn.silence_ms=600"]),
    "a long wait, which hides the services": ({}, ["turn.silence_ms=1400", "turn.speculate=true"]),
    "whole sentences at 12 words a second": ({"llm": 100}, ["llm.tokens_per_s=12"]),
    "a voice that starts with silence": ({}, ["tts.leading_silence_ms=400"]),
}
AT_ONCE = asyncio.Semaphore(10)

# The advice, and what each change really saved.
Result = tuple[list[Advice], list[float]]


def median_ms(run: Run) -> float:
    assert run.summary.answer_ms.p50 is not None, run.folder
    return run.summary.answer_ms.p50


def made(advice: Advice, settings: Settings) -> list[str]:
    """The advice as settings. A simulated service is made twice as fast, tokens and all."""
    if advice.setting:
        return advice.setting.split(" and ")
    service = settings.services[advice.stage]
    times = {"latency_ms": service.latency_ms, "p95_ms": service.p95_ms}
    faster = [f"llm.tokens_per_s={settings.llm.tokens_per_s * 2}"] * (advice.stage == "llm")
    return [*(f"{advice.stage}.{key}={ms / 2}" for key, ms in times.items() if ms), *faster]


def delays(medians: dict[str, int]) -> list[str]:
    return [
        f"{name}.{key}" for name, ms in medians.items() for key in (f"latency_ms={ms}", f"p95_ms={1.3 * ms}")
    ]


async def ours(folder: Path, entries: Sequence[Entry], preset: str, overrides: Sequence[str]) -> Run:
    settings = load_settings(preset, None, ["caller.gap_ms=300", *overrides])
    async with AT_ONCE:
        return await once(folder, lambda out: replay_ours(out, entries, settings))


async def simulated(out: Path, medians: dict[str, int], overrides: list[str]) -> Result:
    entries, base = read_scenario(BUNDLED["twelve_turns"]), [REPLY, *delays(SPREAD | medians), *overrides]
    run, settings = await ours(out / "base", entries, "sim", base), load_settings("sim", None, base)
    advice = run.summary.advice
    reruns = await asyncio.gather(
        *(ours(out / str(n), entries, "sim", [*base, *made(one, settings)]) for n, one in enumerate(advice))
    )
    return advice, [median_ms(run) - median_ms(rerun) for rerun in reruns]


def command(out: Path, arguments: Sequence[object]) -> Run:
    if not out.exists():
        own = [arguments[0], "--out", out, *arguments[1:]]
        subprocess.run(
            [TURNSCOPE, *map(str, own)],
            check=True,
            stdout=subprocess.DEVNULL,
        )
    return open_run(out)


def local(out: Path, turns: int) -> Result:
    """A real model cannot be told to run twice as fast, so that alone is played with `--like`."""
    entries, base = held_out_turns()[:turns], ["llm.max_tokens=8"]
    run = asyncio.run(ours(out / "base", entries, "local", base))
    stages, advice = run.summary.stages, run.summary.advice

    def imitated(name: str, changes: Sequence[str]) -> float:
        return median_ms(command(out / f"like-{name}", ["replay", "--like", run.folder, *set_flags(changes)]))

    def halved(stage: str) -> list[str]:
        per_s = 2000 / (run.summary.services["llm.tpot_ms"].p50 or 1)
        return [
            f"{stage}.latency_ms={stages[stage].p50 / 2}",
            *[f"llm.tokens_per_s={per_s}"] * (stage == "llm"),
        ]

    changes = {"same": [], **{one.stage: halved(one.stage) for one in advice if not one.setting}}
    with ThreadPoolExecutor() as pool:
        likes = dict(zip(changes, pool.map(imitated, changes, changes.values()), strict=True))
    return advice, [
        median_ms(run) - median_ms(asyncio.run(ours(out / str(n), entries, "local", [*base, one.setting])))
        if one.setting
        else likes["same"] - likes[one.stage]
        for n, one in enumerate(advice)
    ]


def row(name: str, result: Result) -> list[str]:
    advice, saved = zip(*sorted(zip(*result, strict=True), key=lambda pair: -pair[0].saving_ms), strict=True)
    for one, ms in zip(advice, saved, strict=True):
        print(f"{name}: {one.saving_ms:.0f} predicted, {ms:.0f} saved. {one.change}")
    first = advice[0].setting or f"a faster {advice[0].stage}"
    worst = max((one.saving_ms - ms for one, ms in zip(advice, saved, strict=True)), key=abs)
    figures = (advice[0].saving_ms, saved[0], max(saved[1:]))
    return [name, f"`{first}`", *(f"{ms:,.0f}" for ms in figures), f"{worst:+.0f} ({len(advice)})"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/advice"))
    parser.add_argument("--turns", type=int, default=14, help="Real recordings for `local`.")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    prepare_process()

    async def all_simulated() -> list[Result]:
        """They mostly wait, so they can share the cores."""
        stacks = enumerate(SIMULATED.values())
        return await asyncio.gather(*(simulated(out / f"sim-{n}", *stack) for n, stack in stacks))

    results = dict(zip(SIMULATED, asyncio.run(all_simulated()), strict=True))
    results["`local`, on real speech"] = local(out / "local", arguments.turns)
    heading = ["ms at the median", "first advice", "predicted", "saved", "next best", "worst error (changes)"]
    print_table(heading, [row(name, result) for name, result in results.items()])


if __name__ == "__main__":
    main()
