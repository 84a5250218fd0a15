"""Keys, wherever in a setting they are."""

import json

import pytest

from turnscope.core import secrets
from turnscope.core.secrets import HIDDEN, brief, hide, public_link, public_table, remember_url


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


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
