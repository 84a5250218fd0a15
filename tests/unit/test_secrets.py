"""Keys, wherever in a setting they are."""

import json

import pytest

from turnscope.caller.destination import Destination
from turnscope.core import secrets
from turnscope.core.errors import InputError
from turnscope.core.secrets import HIDDEN, brief, hide, hide_keys, public_link, public_table, remember_url
from turnscope.watch.taps.link import without_secrets


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())
    monkeypatch.setattr(secrets, "_of_variables", set())


@pytest.mark.parametrize(
    "parameters",
    [
        {"api_keys": ["48151623"]},
        {"password": 48151623},
        {"pin": 48151623},
        {"tools": [{"type": "mcp", "headers": {"Authorization": "Bearer 48151623"}}]},
        {"headers": [["x-api-key", "48151623"]]},
        {"headers": ["Authorization: Bearer 48151623"]},
        {"headers": [{"name": "X-Auth-Token", "value": "48151623"}]},
        {"arguments": ["--verbose", "--password", "48151623"]},
        {"credentials": {"id": "48151623"}},
    ],
)
def test_a_key_in_any_shape_is_neither_stored_nor_quoted(parameters):
    assert "48151623" not in json.dumps(public_table(parameters))
    assert hide("bad key 48151623") == f"bad key {HIDDEN}"


def test_ordinary_parameters_are_stored_as_they_are():
    given = {
        "eos_token_id": 50256,
        "stop_token_ids": [1, 2],
        "max_tokens": 1000,
        "stop": ["User:", "END"],
        "keywords": ["monkey", "donkey", "turkey"],
        "use_auth": True,
        "tools": [{"name": "lookup", "value": "plain"}],
    }
    assert public_table(given) == given


def test_a_plain_word_in_a_query_is_not_hidden_from_messages():
    remember_url("wss://host/v1?region=westeurope&zone=eu-central-1&code=a1b2c3d4&key=p%2Fq%2Br")
    assert hide("westeurope eu-central-1 a1b2c3d4 p%2Fq%2Br") == f"westeurope eu-central-1 {HIDDEN} {HIDDEN}"


@pytest.mark.parametrize("login", ["me:pw@", "me:p/w#@x@", ""])
def test_a_link_loses_its_password(login):
    assert public_link(f"https://{login}jaeger:16686/ui?token=abc") == "https://jaeger:16686/ui"


def test_someone_elses_message_can_always_be_written():
    assert brief("bad \ud83d \ufffe 👋") == "bad \ufffd \ufffd 👋"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("CRM_API_KEY", "crm-lower-case", None),
        ("PGPASSWORD", "tiger", None),
        ("DB_PASS", "it's 4 \\ me", None),
        ("SECRET_KEY_BASE", "abcdefgh", None),
        ("STRIPE_KEY", "rk_4815162342", None),
        ("AUTH_TOKEN", "Bearer abc.def.ghi", "abc.def.ghi"),
        ("CRM", "live_4fT9xQ2mZ8vB1nK7pL3wR6yD", None),
        ("DATABASE_URL", "postgresql+asyncpg://app:p%40ss-1@db/crm", "p@ss-1"),
        ("CACHE", "redis://:a/b#c-9@cache:6379/0", "a/b#c-9"),
        ("BROKER", "amqp://guest:rabbit1@mq//", "rabbit1"),
        ("TRUNK", "sips:alice:ring-ring@pbx;transport=tcp", "ring-ring"),
        ("SQL", "Server=db;Uid=sa;Pwd=Str0ng!;", "Str0ng!"),
        ("SERVICE_ACCOUNT", '{"user": "me", "private_key": "abcd-efgh"}', "abcd-efgh"),
    ],
)
def test_a_variables_secret_is_hidden_here_and_in_a_watched_bot(monkeypatch, name, value, secret):
    hide("Variables that come after the first message count too.")
    monkeypatch.setenv(name, value)
    for hiding in (hide, without_secrets):
        assert hiding(f"refused <{secret or value}>") == f"refused <{HIDDEN}>"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_key_in_dotenv_is_hidden_though_nothing_loaded_it(monkeypatch, tmp_path, encoding, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text('not a line\nexport CRM_TOKEN="crm-4815"\n', encoding)
    assert (str(InputError("bad crm-4815")), caplog.text) == (f"bad {HIDDEN}", "")


def test_ordinary_variables_and_words_are_left_alone(monkeypatch, tmp_path):
    plain = {
        "TOKENIZERS_PARALLELISM": "false",
        "KEYBOARD": "us",
        "SORT_KEY": "lastname",
        "GIT_AUTHOR_NAME": "Alexandra",
        "AUTH_BACKEND": "database",
        "REQUIRE_PASSWORD": "true",
        "OPENAI_API_KEY": "none",
        "MAX_TOKENS": "10000000",
        "API_KEY_HEADER": "X-Api-Key",
        "GITHUB_SHA": "b421bb3" * 5,
        "ELEVENLABS_VOICE_ID": "21m00Tcm4TlvDq8ikWAM",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
        "SITE": "https://example.com:8443/@alice",
        "DESK": "sip:desk@example.com",
    }
    for name, value in (plain | {"DB_PASSWORD": "late"}).items():
        monkeypatch.setenv(name, value)
    text = " ".join(plain.values()) + " the latest password: too short"
    assert hide(text) == without_secrets(text) == text
    assert hide_keys("I am late.") == "I am late."


@pytest.mark.parametrize(
    "text",
    [
        "mongodb://me:s3/cr@t@db",
        "sip:me:s3cr@pbx",
        "host=db password=s3cr",
        "{'api_key': 's3cr'}",
        '{"Authorization": "Bearer s3cr"}',
    ],
)
def test_a_password_that_no_variable_holds_is_hidden_by_its_place(text):
    assert "s3" not in hide(text)


@pytest.mark.parametrize("value", ["s-4815", "Bearer s-4815", "theme=dark; id=s-4815162342"])
def test_any_headers_value_is_hidden(value):
    Destination(base_url="ws://localhost", headers={"X-Session": value})
    assert "4815" not in hide(f"no session {value.split()[-1].removeprefix('id=')}")
