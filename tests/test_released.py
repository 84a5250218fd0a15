"""What was released still exists, and what it saved still opens."""

import shutil

import pytest
from aiohttp import ClientSession

from tests.support.running import ROOT, cli
from tests.support.surface import surface
from turnscope.config.loading import load_settings
from turnscope.pipeline.stack import open_stack
from turnscope.server.app import serving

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
