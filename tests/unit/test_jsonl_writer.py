"""The thread that writes a run folder."""

import threading

import pytest

from turnscope.core.errors import InputError
from turnscope.results import jsonl


def test_a_disk_that_hangs_ends_the_call_before_memory_fills(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_STUCK_S", -1)
    freed, failures = threading.Event(), []
    writer = jsonl.JsonlWriter(tmp_path, [], on_failure=lambda: failures.append(1))
    for _ in range(3 * jsonl.MAX_STUCK_JOBS):
        writer.later(freed.wait)
    with pytest.raises(InputError, match="took nothing"):
        writer.close()
    assert (failures, writer._jobs.qsize() < jsonl.MAX_STUCK_JOBS + 5) == ([1], True)
    freed.set()
