"""What was released still exists, and what it saved still opens."""

import json
import shutil
import tomllib

import pytest
from aiohttp import ClientSession

from tests.support.running import ROOT, cli, lines_of
from tests.support.surface import surface
from turnscope.caller.excerpts import caller_entries
from turnscope.config.loading import load_settings
from turnscope.config.settings import Settings
from turnscope.instrumentation.records.ledger import rebuild
from turnscope.judging.sweep import open_sweep
from turnscope.pipeline.stack import open_stack
from turnscope.results.reader import open_run, read_marks
from turnscope.server.app import serving
from turnscope.views.results import open_result

SAMPLES = ROOT / "tests/samples"


@pytest.mark.parametrize("release", SAMPLES.glob("*-surface.txt"), ids=lambda path: path.stem)
def test_every_released_command_flag_setting_field_and_export_still_exists(release):
    released = set(release.read_text().splitlines())
    assert len(released) > 1000
    assert sorted(released - set(surface())) == []


@pytest.mark.parametrize(
    "sample", sorted(filter(lambda path: path.is_dir(), SAMPLES.iterdir())), ids=lambda path: path.name
)
def test_report_shows_every_released_sample(sample, tmp_path):
    folder = shutil.copytree(sample, tmp_path / sample.name)
    result = cli("report", folder)
    assert (result.returncode, result.stderr) == (0, "")
    assert (folder / "report.html").stat().st_size > 1000


async def test_every_released_route_is_served():
    posts = ("chat/completions", "audio/transcriptions", "audio/speech")
    async with open_stack(load_settings("sim")) as stack, serving(stack, 0) as url, ClientSession() as client:
        found = [(await client.get(f"{url}/{path}")).status for path in ("models", "models/simulated-llm")]
        refused = [(await client.post(f"{url}/{path}", json={})).status for path in posts]
    assert (found, refused) == ([200, 200], [400, 400, 400])


def holds(opened, stored):
    """Later versions may add fields, but must lose and change none."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


def test_a_stored_sample_of_each_format_opens_whole():
    folder = SAMPLES / "format-1"
    run = open_run(folder)
    assert [record.outcome for record in run.records] == ["interrupted", "answered"]
    assert holds(run.to_json(), json.loads((folder / "run.json").read_text()))
    assert holds(run.to_json()["turns"], lines_of(folder / "turns.jsonl"))
    rebuilt = rebuild(read_marks(folder), run.manifest.simulated, run.manifest.settings)
    assert holds([record.model_dump(mode="json") for record in rebuilt], lines_of(folder / "turns.jsonl"))
    assert run.summary.advice[0].saving_ms > 0
    assert [entry.barge_in_after_ms for entry in caller_entries(folder)] == [None, 200]
    assert Settings.model_validate(run.manifest.settings).tts.provider == "sim"


@pytest.mark.parametrize(("kind", "lines"), [("probe", "requests"), ("load", "turns")])
def test_a_stored_probe_and_load_run_open_whole(kind, lines):
    folder = SAMPLES / f"format-1-{kind}"
    result = open_result(folder).stored
    assert holds(result.to_json(), json.loads((folder / "run.json").read_text()))
    assert holds(result.to_json()[lines], lines_of(folder / f"{lines}.jsonl"))
    assert len(list(result.traces())) == len(result.records) > 0


def test_a_stored_sweep_and_its_settings_file_open_whole():
    folder = SAMPLES / "format-1-sweep"
    assert open_sweep(folder).best.changes == {"turn.silence_ms": 200}
    stored = tomllib.loads((folder / "best.toml").read_text())
    assert holds(load_settings("local", folder / "best.toml").model_dump(), stored)
