"""Text files as editors save them."""

import pytest

from turnscope.core import notices
from turnscope.core.errors import InputError
from turnscope.core.text_files import read_text

WESTERN = [
    "",
    "a",
    "é",
    "–",
    'reply = "5€ hello"',
    "0.5\t1.25\tVoilà yes",
    'reply = "Voilà."',
    "0.5\t1.5\tgrüße",
    "“It’s 5 €” – naïve, n’est-ce pas?",
    "¿Qué año?",
    "###\n=== [[]] {}",
]
OTHERS = ['reply = "你好，请问有什么可以帮您？"', "Здравствуйте, чем могу помочь?", "مرحبا 👋", "0\t1\t日本"]


@pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_reads_the_same_in_each_released_encoding(tmp_path, encoding):
    for text in WESTERN if encoding == "cp1252" else WESTERN + OTHERS:
        (tmp_path / "a").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(OTHERS[0], "gb18030"), (OTHERS[1], "cp1251"), ("нет", "cp1251"), ("今天", "gb18030")],
)
def test_another_encoding_is_refused_and_not_misread(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(f"[llm]\nsystem_prompt = '{text}'\n".encode(encoding))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize(
    ("text", "encoding", "warnings"),
    [("Dzień dobry", "cp1250", 1), ("да", "cp1251", 1), ("Dzień dobry", "utf-8", 0), ("Hello", "cp1252", 0)],
)
def test_text_that_may_have_been_misread_is_warned_of(tmp_path, monkeypatch, text, encoding, warnings):
    warned = []
    monkeypatch.setattr(notices, "notify", warned.append)
    (tmp_path / "a").write_bytes(f"reply = '{text}'".encode(encoding))
    read_text(tmp_path / "a")
    assert len(warned) == warnings
