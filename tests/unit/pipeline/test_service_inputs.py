"""Settings, keys and addresses of hosted services, with no server."""

import pytest

from turnscope.config.loading import load_settings, typed_table
from turnscope.core.errors import InputError
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.keys import OPENAI, find_key
from turnscope.net.network import proxy_for
from turnscope.net.openai.address import address_of
from turnscope.net.openai.models import DEFAULT_MODELS, end_of
from turnscope.probes.targets import load_targets

DEEP, HUGE = "[" * 100_000 + "]" * 100_000, "9" * 4400


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_dotenv_is_read_like_any_text_file(tmp_path, encoding):
    (tmp_path / ".env").write_bytes("# clé du café\r\nOPENAI_API_KEY=from-the-file\r\n".encode(encoding))
    assert find_key(ApiEndpoint(), OPENAI) == "from-the-file"


@pytest.mark.parametrize(
    "text",
    [
        DEEP,
        "[" * 200 + "]" * 200,
        "{a=" * 5000,
        HUGE,
        f"[{HUGE}]",
        "0x" + "f" * 4400,
        "1e999",
        "[2026-01-02]",
    ],
    ids=range(8),
)
def test_a_value_that_cannot_be_sent_is_one_message(text):
    with pytest.raises(InputError, match=r"^--param x.{1,100}$"):
        typed_table({"x": text}, "--param")
    with pytest.raises(InputError, match=r"^--set llm.parameters.x"):
        load_settings("sim", None, [f"llm.parameters.x={text}"])
    assert load_settings("sim", None, [f"llm.reply={text}"]).llm.reply == text


def test_a_name_with_endless_dots_is_one_message():
    with pytest.raises(InputError, match="nested"):
        load_settings("sim", None, ["llm.parameters" + ".a" * 5000 + "=1"])


@pytest.mark.parametrize(
    ("url", "models"),
    [
        (None, ("gpt-transcribe", "gpt-realtime-2.1-mini")),
        ("https://eu.api.openai.com/v1", ("gpt-transcribe", "gpt-realtime-2.1-mini")),
        ("http://localhost:8000/v1", ("whisper-1", "tts-1")),
    ],
)
@pytest.mark.parametrize("from_environment", [False, True])
def test_default_models(monkeypatch, url, models, from_environment):
    overrides = [f"{name}.provider=openai" for name in ("stt", "tts")]
    if url and from_environment:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
    elif url:
        overrides += [f"{name}.base_url={url}" for name in ("stt", "tts")]
    settings = load_settings("sim", None, overrides)
    assert (settings.stt.model, settings.tts.model) == models


def test_no_default_at_openai_is_ending(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    probed = [load_targets(kind, None, {})[0].model for kind in DEFAULT_MODELS]
    probed.append(load_targets("stt", None, {"protocol": "openai-realtime"})[0].model)
    assert [end_of(model) for model in probed] == [None] * 4
    assert all(end_of(model) for model in ("tts-1", "whisper-1", "gpt-4.1-mini", "gpt-realtime"))


@pytest.mark.parametrize(
    ("day", "models"),
    [
        ("2027-04-01", ["gpt-5.1", "gpt-5.1-2025-11-13", "gpt-5.4-nano"]),
        ("2027-01-14", ["gpt-4o", "gpt-4o-2024-08-06", "gpt-4.1-mini"]),
        ("2026-12-11", ["gpt-5", "gpt-5-mini", "gpt-5-nano-2025-08-07", "o3"]),
        ("2026-10-23", ["gpt-4.1-nano", "gpt-4o-2024-05-13", "o3-mini", "gpt-3.5-turbo"]),
        (None, ["gpt-5.4-mini", "gpt-5.2", "gpt-5.10"]),
    ],
)
def test_each_model_that_ends_is_given_its_own_day(day, models):
    assert all(day in end_of(model) if day else end_of(model) is None for model in models)


def test_azure_gets_its_own_key_and_never_openais(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    endpoint = ApiEndpoint(base_url="https://mine.openai.azure.com/openai/v1/")
    assert address_of(endpoint).headers == {}
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "for-azure")
    assert address_of(endpoint).headers == {"authorization": "Bearer for-azure"}
    assert address_of(ApiEndpoint(base_url="https://openai.azure.com.example/v1")).headers == {}
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    assert address_of(ApiEndpoint(base_url="http://gateway.example/v1")).headers == {}


@pytest.mark.parametrize("header", ["X Y=1", "X=a\nb", "X=é", "X=[hidden]"])
def test_a_header_that_cannot_be_sent_is_refused(header):
    with pytest.raises(InputError, match=r"llm\.headers"):
        load_settings("sim", None, ["llm.provider=openai", f"llm.headers.{header}"])


@pytest.mark.parametrize(
    ("environment", "url", "proxy"),
    [
        ({"all_proxy": "gate:3128"}, "wss://model.example/v1", "http://gate:3128"),
        ({"http_proxy": "http://gate", "no_proxy": "10.0.0.0/8"}, "http://10.1.2.3:8000/v1", None),
        ({"http_proxy": "http://gate", "no_proxy": "gpu:8000"}, "http://gpu:8000/v1", None),
        ({"http_proxy": "http://gate", "no_proxy": "gpu:8000"}, "http://gpu:9000/v1", "http://gate"),
        ({"http_proxy": "http://gate"}, "http://localhost:8000/v1", None),
    ],
)
def test_which_proxy_the_environment_names(monkeypatch, environment, url, proxy):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setenv(name, environment.get(name, ""))
    assert proxy_for(url) == proxy
