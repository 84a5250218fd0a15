import asyncio
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.browser import open_page
from tests.support.in_process import LOGGED_ERRORS, log_errors_only
from tests.support.running import QUESTION
from tests.support.servers import ChatServer, Collector
from tests.support.vendors.server import Vendors
from tests.support.virtual_time import virtual_time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for name in [
    name
    for name in os.environ
    if name.startswith(
        ("OTEL_", "OPENAI_", "ANTHROPIC_", "DEEPGRAM_", "ASSEMBLYAI_", "ELEVENLABS_", "CARTESIA_")
    )
]:
    del os.environ[name]
log_errors_only()
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def corpus():
    """Other people's recordings, which are not part of the project."""
    if not os.environ.get("TURNSCOPE_CORPUS"):
        pytest.skip("TURNSCOPE_CORPUS names no folder of real recordings")
    return Path(os.environ["TURNSCOPE_CORPUS"])


@pytest.fixture
def chat_server():
    with ChatServer() as server:
        yield server


@pytest.fixture
def vendors():
    with Vendors() as server:
        yield server


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


@pytest.fixture
async def no_leaks():
    """Fails a test that leaves a task running, or after which Pipecat has logged an error."""
    LOGGED_ERRORS.clear()
    before = asyncio.all_tasks()
    yield
    assert not LOGGED_ERRORS
    # The HTTP client's generators are closed by short tasks of the loop's own.
    if left := asyncio.all_tasks() - before - {asyncio.current_task()}:
        assert not (await asyncio.wait(left, timeout=1))[1]


@pytest.fixture
def virtual_clock():
    """The whole test runs on the virtual clock."""
    with virtual_time():
        yield


@pytest.fixture
def interruption(tmp_path):
    entry = f'[[turn]]\naudio = "{QUESTION.audio}"\nspeech = {list(QUESTION.speech)}\n'
    (tmp_path / "scenario.toml").write_text(f"{entry}{entry}barge_in_after_ms = 1000\n")
    return tmp_path / "scenario.toml"


@pytest.fixture
def page():
    with open_page(offline=True) as page:
        yield page
