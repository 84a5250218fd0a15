"""The file that `turnscope watch` names in PIPECAT_SETUP_FILES. Pipecat runs it in the bot's own process."""

import json
import os
import sys
from typing import Any

VARIABLE = "TURNSCOPE_WATCH"


async def setup_pipeline_worker(worker: Any) -> None:
    try:
        from turnscope.watch.observer import Observer
    except ImportError as error:
        print(f"Turnscope cannot watch: {error}. Install it in the bot's own environment.", file=sys.stderr)
        return
    worker.add_observer(Observer(**json.loads(os.environ[VARIABLE])))


async def setup_worker_runner(runner: Any) -> None:
    """Pipecat warns of a file that lacks this."""
