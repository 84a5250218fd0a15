import re

import numpy as np
import pytest

from tests.support.running import ROOT
from turnscope.config.loading import load_settings
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError
from turnscope.pipeline.providers.simulated import Delays
from turnscope.views.html.settings import is_read


def test_set_wins_over_the_file_which_wins_over_the_preset(tmp_path):
    (tmp_path / "my.toml").write_text("[llm]\nlatency_ms = 1\ntokens_per_s = 2\n")
    llm = load_settings("sim", tmp_path / "my.toml", ["llm.latency_ms=3", "llm.reply=42"]).llm
    assert (llm.provider, llm.tokens_per_s, llm.latency_ms, llm.reply) == ("sim", 2, 3, "42")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_settings_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "my.toml").write_bytes('[llm]\r\nreply = "Voilà."\r\n'.encode(encoding))
    assert load_settings("sim", tmp_path / "my.toml").llm.reply == "Voilà."


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lm.model=x", "Did you mean llm?"),
        ("vad.provider=silro", "'webrtc' or 'silero'"),
        ("stt.latency_ms=-1", "greater than or equal to 0"),
        ("stt.latency_ms=nan", "finite"),
        ("llm.p95_ms=10", "at least latency_ms"),
        ("llm.base_url=localhost:8080", "HTTP or WebSocket URL"),
        ("silence_ms", "section.key=value"),
    ],
)
def test_a_bad_setting_says_what_to_do(override, message):
    with pytest.raises(InputError, match=message):
        load_settings("sim", None, [override])


@pytest.mark.parametrize("key", ["api_key", "api_key_env", "base_url"])
def test_a_key_in_the_wrong_place_is_not_repeated(key):
    with pytest.raises(InputError) as caught:
        load_settings("sim", None, [f"llm.{key}=sk-secret"])
    assert "secret" not in str(caught.value)


def test_a_file_over_the_limit_is_refused(tmp_path):
    (tmp_path / "big.toml").write_bytes(b"#" * 10_000_001)
    with pytest.raises(InputError, match="10 MB"):
        load_settings("sim", tmp_path / "big.toml")


def draws(seed, *overrides):
    delays = Delays(load_settings("sim", None, overrides).llm, seed, "llm")
    return np.array([delays.draw() for _ in range(5000)])


def test_simulated_delays_are_seeded_and_have_the_stated_shape():
    overrides = "llm.latency_ms=200", "llm.p95_ms=600", "llm.failure_rate=0.1"
    found = draws(1, *overrides)
    assert np.percentile(found[:, 0], [50, 95]) == pytest.approx([200, 600], rel=0.05)
    assert found[:, 1].mean() == pytest.approx(0.1, abs=0.02)
    assert (found == draws(1, *overrides)).all()
    assert (found != draws(2, *overrides)).any()
    assert set(draws(1, "llm.latency_ms=200")[:, 0]) == {200}


@pytest.mark.parametrize("name", ["500ms", "800ms", "unstreamed"])
def test_the_example_settings_are_simulated(name):
    assert load_settings("sim", ROOT / f"examples/simulated-{name}.toml").simulated == [
        "stt",
        "llm",
        "tts",
        "playout",
    ]


def test_a_page_folds_away_each_key_that_is_described_as_for_another_provider():
    for section in ("turn", "stt", "llm", "tts"):
        for key, field in Settings.model_fields[section].annotation.model_fields.items():
            if found := re.match(r"For (sim|local|openai|smart|silence)\b", field.description or ""):
                assert (is_read(section, key, found[1]), is_read(section, key, "other")) == (True, False), key
