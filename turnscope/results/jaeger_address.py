"""Keeping, in a finished run, where its traces can be seen."""

import json
from contextlib import suppress
from pathlib import Path

from turnscope.core.errors import InputError
from turnscope.core.secrets import public_link
from turnscope.results.folders import write_whole
from turnscope.results.manifest import FORMAT, MANIFEST


def keep_jaeger_ui(folder: Path, ui: str) -> bool:
    """Says whether run.json changed. One of an older format, or that its run may still write, is left."""
    # A folder that cannot be written to, or has no run.json of its own, only goes without the links.
    with suppress(OSError, InputError):
        stored, ui = json.loads((folder / MANIFEST).read_bytes()), public_link(ui)
        if stored["format"] == FORMAT and stored.get("status") != "running" and stored.get("jaeger_ui") != ui:
            write_whole(folder / MANIFEST, json.dumps(stored | {"jaeger_ui": ui}, indent=2) + "\n")
            return True
    return False
