"""Finding the earlier analysis of a folder of recordings that a command should take up."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from turnscope.core.errors import InputError
from turnscope.core.unicode import well_formed
from turnscope.results.folders import RUNS, sole_writer
from turnscope.results.reader import read_manifest
from turnscope.results.recordings import RECORDINGS, AnalysisManifest


@contextmanager
def taken_up(out: Path | None, recordings: Path, settings: Mapping[str, Any]) -> Iterator[Path | None]:
    """Holds `out`, or else the newest result that is unfinished and that no other command is writing."""
    wanted = Path(well_formed(str(recordings.resolve())))

    def analysis_in(folder: Path) -> AnalysisManifest | None:
        try:
            found = read_manifest(folder, AnalysisManifest)
        except InputError:
            return None
        return found if Path(found.recordings).resolve() == wanted else None

    def is_unfinished(folder: Path) -> bool:
        found = analysis_in(folder)
        return bool(found and found.status != "complete" and _alike(found.settings["analyze"], settings))

    if out and (earlier := analysis_in(out)):
        if not _alike(earlier.settings["analyze"], settings):
            raise InputError(
                f"{out} holds an analysis of these recordings with other options. "
                "Give the same options to resume it, or another --out."
            )
        with sole_writer(out):
            yield out
        return
    folders = [] if out else sorted((path.parent for path in RUNS.glob(f"*/{RECORDINGS}")), reverse=True)
    for folder in filter(is_unfinished, folders):
        with ExitStack() as held:
            try:
                held.enter_context(sole_writer(folder))
            except InputError:
                continue
            # Its writer may have finished it just now.
            if is_unfinished(folder):
                yield folder
                return
    yield None


def _alike(*settings: Mapping[str, Any]) -> bool:
    """A flag that only confirms a default settles a refused call, so it may be added to a result."""
    defaults = [("caller_channel", None), ("caller_channel", "left"), ("caller_channel", "1")]
    first, second = (
        [item for item in sorted(one.items()) if item not in defaults and item[0] != "confirmed"]
        for one in settings
    )
    return first == second
