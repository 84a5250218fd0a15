"""Replaying from Python. `turnscope` exports these."""

import asyncio
import json
import os
import tempfile
import warnings
from collections.abc import Callable, Coroutine, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from turnscope.caller.destination import Destination
from turnscope.calls.agents import gather_inputs, open_agent, record_call, scripted
from turnscope.config.loading import load_settings
from turnscope.core.errors import InputError
from turnscope.core.validation import validate
from turnscope.judging.budgets import check_turns, parse_budgets
from turnscope.results import reader
from turnscope.results.folders import check_folder
from turnscope.results.reader import Run
from turnscope.views.budgets import miss_sentence
from turnscope.views.call_page import write_report

Where = str | os.PathLike[str]


P = ParamSpec("P")


async def replay_async(
    *inputs: Where,
    preset: str = "local",
    config: Where | None = None,
    settings: Mapping[str, str | float | bool] | None = None,
    url: str | None = None,
    protocol: str = "twilio",
    out: Where | None = None,
    repeat: int = 1,
    seed: int = 0,
) -> Run:
    """Play audio files, folders or scenarios through the pipeline, in real time, and give the run.

    `settings` takes the keys that `--set` does, such as `{"llm.latency_ms": 300}`. With `url`, a deployed
    agent is called instead. With no `out`, the run goes to a new temporary folder, which is left in place.
    Bad input raises `InputError`. A turn that fails raises nothing: it is in the records.
    """
    overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in (settings or {}).items()]
    chosen = load_settings(preset, Path(config) if config else None, overrides)
    destination = (
        validate(Destination, {"base_url": url, "protocol": protocol}, "Bad argument") if url else None
    )
    if repeat < 1:
        raise InputError("repeat must be 1 or more.")
    check_folder(Path(out) if out else None)
    with scripted(gather_inputs([Path(one) for one in inputs]), chosen, warnings.warn) as script:
        async with open_agent(script, chosen, seed, repeat, destination, warn=warnings.warn) as agent:
            run = await record_call(agent, Path(out or tempfile.mkdtemp(prefix="turnscope-")))
    write_report(run)
    return run


def _in_a_loop_of_its_own(play: Callable[P, Coroutine[Any, Any, Run]]) -> Callable[P, Run]:
    @wraps(play, assigned=("__doc__", "__module__"))
    def replay(*inputs: P.args, **options: P.kwargs) -> Run:
        return asyncio.run(play(*inputs, **options))

    return replay


replay = _in_a_loop_of_its_own(replay_async)


def open_run(folder: Where) -> Run:
    """The stored run of one call: from replay, live, analyze, call or watch."""
    return reader.open_run(Path(folder))


def missed_budgets(run: Run, budgets: Mapping[str, float | str]) -> list[str]:
    """A sentence for each of `budgets`, such as `{"latency.p95": 800}`, that the run misses."""
    verdicts = check_turns(parse_budgets(budgets), run.records, run.manifest.language)
    return [miss_sentence(verdict) for verdict in verdicts if not verdict.met]
