"""Real recordings, from the folder that TURNSCOPE_CORPUS names. docs/benchmarks.md gives its layout."""

import json
import os
import sys
from pathlib import Path
from typing import Any

# The weights of the end of turn are fitted on this set of `pauses`, and tested on the others.
FITTED_SET = "harper-valley"
MIN_PAUSE_MS = 300


def recordings(*folders: str) -> list[tuple[Path, dict[str, Any]]]:
    """Each file, with its line of the folder's manifest."""
    root = os.environ.get("TURNSCOPE_CORPUS")
    if not root:
        sys.exit("Set TURNSCOPE_CORPUS to a folder of recordings; see docs/benchmarks.md.")
    return [
        (Path(root, folder, (line := json.loads(text))["file"]), line)
        for folder in folders
        for text in Path(root, folder, "manifest.jsonl").read_text(encoding="utf-8").splitlines()
    ]
