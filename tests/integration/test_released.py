"""What a release's user docs show still exists."""

import pytest
from aiohttp import ClientSession

from tests.support.running import ROOT
from tests.support.surface import surface
from turnscope.config.loading import load_settings
from turnscope.pipeline.stack import open_stack
from turnscope.server.app import serving

SAMPLES = ROOT / "tests/samples"


@pytest.mark.parametrize("release", SAMPLES.glob("*-surface.txt"), ids=lambda path: path.stem)
def test_every_documented_command_flag_setting_field_and_export_still_exists(release):
    released = set(release.read_text().splitlines())
    assert len(released) > 500
    assert sorted(released - set(surface())) == []


async def test_every_released_route_is_served():
    posts = ("chat/completions", "audio/transcriptions", "audio/speech")
    async with open_stack(load_settings("sim")) as stack, serving(stack, 0) as url, ClientSession() as client:
        found = [(await client.get(f"{url}/{path}")).status for path in ("models", "models/simulated-llm")]
        refused = [(await client.post(f"{url}/{path}", json={})).status for path in posts]
    assert (found, refused) == ([200, 200], [400, 400, 400])
