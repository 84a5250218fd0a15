"""What each technique buys: `fast` with one setting changed, against `fast` itself before and after."""

import argparse
import asyncio
from pathlib import Path

import numpy as np

from benchmarks.support.harness import latency, print_table, real_turns, replay_ours
from turnscope.audio_fixtures.scenario import Entry
from turnscope.config.loading import load_settings
from turnscope.core.process import prepare_process
from turnscope.instrumentation.records.turn_record import TurnRecord

CHANGES = (
    ("stt.short_window=false",),
    ("stt.draft=false",),
    ("stt.runtime=ctranslate2", "llm.runtime=ctranslate2"),
    ("turn.speculate=false",),
    ("llm.read_ahead=false",),
    ("tts.first_clause_words=0",),
    ("tts.stream=false", "tts.trim_silence=false"),
    ("compute.prioritize=false",),
    ("turn.provider=smart",),
    ("llm.model=HuggingFaceTB/SmolLM2-360M-Instruct", "llm.history_turns=12"),
)
# Each reply is cut short by the next question, which makes a call three times as quick to play.
BARGE_IN = {"barge_in_after_ms": 900, "expect": "interrupt"}


async def measure(out: Path, entries: list[Entry], changes: list[tuple[str, ...]]) -> None:
    calls = 0

    async def play(*overrides: str) -> list[TurnRecord]:
        nonlocal calls
        calls += 1
        settings = load_settings("fast", None, ["llm.max_tokens=16", *overrides])
        return (await replay_ours(out / str(calls), entries, settings)).records

    def stage_ms(records: list[TurnRecord]) -> dict[str, float]:
        return {
            stage: np.median([one.stages[stage] for one in records if one.stages])
            for stage in records[0].stages
        }

    rows, before = [], await play()
    for start in range(0, len(changes), 5):
        changed = [(change, await play(*change)) for change in changes[start : start + 5]]
        after = await play()
        base_ms, base = latency(before + after, 50), stage_ms(before + after)
        for change, records in changed:
            moved = {stage: ms - base[stage] for stage, ms in stage_ms(records).items()}
            stage = max(moved, key=lambda name, moved=moved: abs(moved[name]))
            own_ms = latency(records, 50)
            figures = [
                f"{own_ms:,.0f}",
                f"{base_ms:,.0f}",
                f"{own_ms / base_ms:.2f}",
                f"`{stage}` {moved[stage]:+,.0f}",
            ]
            rows.append([", ".join(f"`{one}`" for one in change), *figures])
        before = after
    print_table(["change", "median, ms", "`fast` around it", "ratio", "moved most, ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/techniques"))
    parser.add_argument("--turns", type=int, default=4)
    arguments = parser.parse_args()
    prepare_process()
    entries, pausing = real_turns()
    first, *rest = [entry for entry in entries if entry.audio.name not in pausing][: arguments.turns]
    asyncio.run(
        measure(arguments.out, [first, *(one.model_copy(update=BARGE_IN) for one in rest)], list(CHANGES))
    )


if __name__ == "__main__":
    main()
