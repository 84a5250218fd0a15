"""The `fast` preset against stock Pipecat on the same models, and `local`, in alternating calls."""

import argparse
import asyncio
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.support.harness import latency, print_table, real_turns, replay, replay_ours, share
from benchmarks.support.stock import run_stock_call
from turnscope.config.loading import load_settings
from turnscope.core.process import prepare_process
from turnscope.instrumentation.records.turn_record import TurnRecord
from turnscope.instrumentation.stats.summary import summarize

TURNS_A_CALL = 13
# Short replies, so that the whole takes under half an hour. Stock gains most, as it waits for a sentence.
# The caller gives up after 6 s in which no model is at work on the speech.
OVERRIDES = ["llm.max_tokens=16", "caller.patience_ms=6000"]


def with_all_transcripts(record: TurnRecord) -> TurnRecord:
    """Stock can answer before its last segment is transcribed. That segment's words are not errors."""
    text = " ".join(operation.text for operation in record.operations if operation.service == "stt")
    return record.model_copy(update={"transcript": text})


async def measure(out: Path, count: int, llm_url: str) -> dict[str, list[TurnRecord]]:
    settings = load_settings("fast", None, OVERRIDES)
    entries = real_turns()[0][:count]
    stock = partial(run_stock_call, settings, llm_url, scratch=out)
    players = {
        "stock": partial(replay, settings=settings, agent=stock),
        "fast": partial(replay_ours, settings=settings),
        "local": partial(replay_ours, settings=load_settings("local", None, OVERRIDES)),
    }
    records: dict[str, list[TurnRecord]] = {name: [] for name in players}
    for call, start in enumerate(range(0, len(entries), TURNS_A_CALL)):
        for name in list(players)[:: -1 if call % 2 else 1]:
            run = await players[name](out / f"{name}-{call + 1}", entries[start : start + TURNS_A_CALL])
            records[name] += map(with_all_transcripts, run.records) if name == "stock" else run.records
            doubt = run.manifest.health.reasons if run.manifest.health else ""
            print(f"{run.folder.name}: median {latency(run.records, 50):.0f} ms", *doubt, file=sys.stderr)
    return records


def report(records: dict[str, list[TurnRecord]]) -> None:
    pausing = real_turns()[1]
    rows = []
    for name, percentile in (("median", 50), ("p90", 90), ("p95", 95)):
        stock, fast, local = (latency(turns, percentile) for turns in records.values())
        rows.append(
            [
                f"latency, {name}",
                f"{stock:,.0f} ms",
                f"{fast:,.0f} ms",
                f"{local:,.0f} ms",
                f"{fast / stock:.2f}",
            ]
        )
    figures = {
        "unanswered": lambda turns: share([turn.latency_ms is None for turn in turns]),
        "early reply": lambda turns: share([turn.early_replies > 0 for turn in turns]),
        "the same, on clips that pause for 0.5 s": lambda turns: share(
            [turn.early_replies > 0 for turn in turns if turn.source in pausing]
        ),
        "word error rate": lambda turns: f"{summarize(turns).wer.rate:.1%}",
        "underrun over 50 ms": lambda turns: share([(turn.underrun_ms or 0) > 50 for turn in turns]),
    }
    rows += [[name, *map(figure, records.values()), ""] for name, figure in figures.items()]
    print_table(["figure", "stock", "`fast`", "`local`", "`fast` / stock"], rows)
    summary = summarize(records["fast"])
    print(
        "\n`fast`, median ms by stage:",
        {stage: round(spread.p50) for stage, spread in summary.stages.items()},
    )
    print("Speculation:", summary.speculation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/versus-stock"))
    parser.add_argument("--turns", type=int, default=1000, help="use only this many recordings")
    arguments = parser.parse_args()
    prepare_process()
    command = [sys.executable, "-m", "turnscope", "serve", "--port", "0", "--preset", "fast"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            report(asyncio.run(measure(arguments.out, arguments.turns, server.stdout.readline().strip())))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
