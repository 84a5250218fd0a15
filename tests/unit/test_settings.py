import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from tests.support.running import QUESTION, ROOT, play
from turnscope.config.loading import load_settings
from turnscope.config.settings import Settings
from turnscope.config.writing import settings_toml
from turnscope.core.errors import InputError
from turnscope.core.notices import Notice
from turnscope.core.tables import dotted
from turnscope.pipeline.providers.interfaces import SttProvider, Transcript
from turnscope.pipeline.providers.registry import PROVIDERS, keys_of
from turnscope.pipeline.providers.simulated import Delays
from turnscope.pipeline.service_settings import SttSettings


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
        ("vad.provider=silro", "vad.provider is not a known provider. Did you mean silero?"),
        (
            "llm.fallback.provider=opnai",
            "llm.fallback.provider is not a known provider. Did you mean openai?",
        ),
        ("llm.fallback.max_tokns=1", "llm.fallback.max_tokns is not a known key. Did you mean max_tokens?"),
        ("llm.fallback.max_tokens=0", "llm.fallback.max_tokens is 0"),
        ("llm.fallback.fallback.provider=sim", "Remove fallback.fallback"),
        ("llm.fallback=sim", "must be a table"),
        ("stt.provider=openai-realtime", "realtime.provider=openai"),
        ("stt.latency_ms=-1", "greater than or equal to 0"),
        ("stt.latency_ms=nan", "finite"),
        ("llm.p95_ms=10", "at least latency_ms"),
        ("realtime.base_url=localhost:8080", "HTTP or WebSocket URL"),
        ("silence_ms", "section.key=value"),
    ],
)
def test_a_bad_setting_says_what_to_do(override, message):
    with pytest.raises(InputError, match=message):
        load_settings("sim", None, [override])


@pytest.mark.parametrize("key", ["api_key", "api_key_env", "base_url"])
def test_a_key_in_the_wrong_place_is_not_repeated(key):
    with pytest.raises(InputError) as caught:
        load_settings("sim", None, ["llm.provider=openai", f"llm.{key}=sk-secret"])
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


@pytest.mark.parametrize(
    ("preset", "override", "provider"),
    [
        ("local", "stt.latency_ms=900", "local"),
        ("local", "turn.quick_ms=100", "scored"),
        ("local", "vad.aggressiveness=1", "silero"),
        ("local", "llm.fallback.reply=Hi", "local"),
        ("local", "tts.voice=marin", "local"),
        ("sim", "llm.max_sentences=1", "sim"),
        ("sim", "llm.model=m", "sim"),
        ("sim", "turn.analyzer=off", "silence"),
        ("sim", "realtime.voice=marin", "off"),
    ],
)
def test_a_key_that_the_provider_does_not_read_is_warned_of(preset, override, provider):
    place, _, key = override.partition("=")[0].rpartition(".")
    with pytest.warns(Notice, match=f"no effect, as {place}.provider is {provider}"):
        stored = dotted(load_settings(preset, None, [override]).model_dump())
    assert place == "realtime" or f"{place}.{key}" not in stored


@pytest.mark.parametrize(
    "override",
    ["turn.patience_ms=1500", "turn.word_cues=false", "llm.max_tokens=100", "llm.reasoning_tokens=0"],
)
def test_a_setting_changes_no_other(override):
    before, after = (
        dotted(load_settings("local", None, ["llm.provider=openai", *more]).model_dump())
        for more in ([], [override])
    )
    assert [name for name in before | after if before[name] != after[name]] == [override.partition("=")[0]]


@pytest.mark.filterwarnings("error")
def test_a_fallback_takes_its_primarys_limits_but_not_its_model():
    given = ["llm.fallback.provider=openai", "llm.max_tokens=9", "llm.reasoning_tokens=500"]
    fallback = load_settings("fast", None, given).llm.fallback
    assert (fallback.max_tokens, fallback.reasoning_tokens, fallback.model) == (9, 500, None)
    assert load_settings("fast", None, ["llm.provider=openai"]).llm.model is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("section", "provider"), [(section, name) for section, kinds in PROVIDERS.items() for name in kinds]
)
def test_each_providers_settings_are_written_and_read_back_and_can_be_left(tmp_path, section, provider):
    settings = load_settings("local", None, [f"{section}.provider={provider}"])
    (tmp_path / "all.toml").write_text(settings_toml(settings, ""))
    assert load_settings("fast", tmp_path / "all.toml") == settings
    if provider in ("local", "sim", "smart", "silero"):
        other = {"vad": "webrtc", "turn": "silence"}.get(section, "sim")
        left = load_settings("local", tmp_path / "all.toml", [f"{section}.provider={other}"])
        assert getattr(left, section).provider == other


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["format-1-settings.toml", "format-1-sweep/best.toml", "format-1/run.json"])
def test_settings_that_the_first_format_saved_mean_the_same(name):
    path = ROOT / "tests/samples" / name
    if path.suffix == ".json":
        settings = Settings.model_validate(saved := json.loads(path.read_text())["settings"])
    else:
        settings, saved = load_settings("local", path), tomllib.loads(path.read_text())
    saved, read = dotted(saved), dotted(settings.model_dump(mode="json"))
    assert {name: read[name] for name in saved if name in read}.items() <= saved.items()
    for name in saved.keys() - read.keys():
        place, _, key = name.rpartition(".")
        assert key not in keys_of(place.partition(".")[0], saved[f"{place}.provider"])


async def test_a_new_provider_is_its_classes_and_a_registry_line(tmp_path, monkeypatch):
    class ParrotSettings(SttSettings):
        model: str = "grey"
        words: str = "Hello"

        def build(self, setup):
            return Parrot(self.words)

    class Parrot(SttProvider):
        def __init__(self, words):
            self.words = words

        async def transcribe(self, audio, request, draft="", final=True):
            return Transcript(self.words)

    monkeypatch.setitem(PROVIDERS["stt"], "parrot", ParrotSettings)
    with pytest.warns(Notice, match="no effect"):
        run = await play(tmp_path, [QUESTION], ["stt.provider=parrot", "stt.words=42", "stt.latency_ms=1"])
    assert (run.records[0].transcript, run.manifest.settings["stt"]["words"]) == ("42", "42")


def test_reading_settings_imports_no_framework_client_or_model():
    heavy = "{'pipecat', 'openai', 'aiohttp', 'onnxruntime', 'ctranslate2', 'faster_whisper', 'piper'}"
    code = (
        f"import sys, turnscope.config.loading as it; it.load_settings(); print({heavy} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
