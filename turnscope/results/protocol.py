"""What the run folder of every kind offers once it is open."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from turnscope.instrumentation.telemetry.spans import Json
from turnscope.results.manifest import Header


class StoredResult(Protocol):
    """A call, a probe, a load run or a sweep."""

    @property
    def folder(self) -> Path: ...

    @property
    def manifest(self) -> Header: ...

    def traces(self, with_text: bool = False) -> Iterator[Json]: ...

    def to_json(self) -> Json: ...
