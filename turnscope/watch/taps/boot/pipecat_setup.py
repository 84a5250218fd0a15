"""Pipecat runs this for each worker, as PIPECAT_SETUP_FILES names it. It works under `python -I` too."""

import importlib
import sys
import types
from pathlib import Path
from typing import Any

_taps = sys.modules.setdefault("_turnscope_taps", types.ModuleType("_turnscope_taps"))
_taps.__path__ = [str(Path(__file__).parents[1])]


async def setup_pipeline_worker(worker: Any) -> None:
    importlib.import_module("_turnscope_taps.startup").watch_pipecat(worker)


async def setup_worker_runner(runner: Any) -> None:
    """Does nothing. Pipecat warns of a file that lacks it."""


# Its name before Pipecat 1.3.
setup_pipeline_task = setup_pipeline_worker
