"""A sweep's folder, which holds a run for each combination and round."""

from pathlib import Path
from typing import Any

from turnscope.results.manifest import Manifest

BEST = "best.toml"


class SweepManifest(Manifest):
    # For each combination, what is set.
    combinations: list[dict[str, Any]]
    rounds: int
    limits: dict[str, float | str]

    @staticmethod
    def place(folder: Path, number: int, round_number: int) -> Path:
        return folder / f"setting-{number}-round-{round_number}"
