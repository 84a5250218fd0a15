"""Text files as editors save them."""

import pytest

from turnscope.core.errors import InputError
from turnscope.core.text_files import read_text

TEXTS = [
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
    'reply = "你好，请问有什么可以帮您？"',
    "Здравствуйте, чем могу помочь?",
    "مرحبا 👋",
    "0\t1\t日本",
    "\x1b[1;31mé\x1b[0m\n\x1b[32mok\x1b[0m",
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"))],
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, mark, encoding, line_end):
    for text in TEXTS:
        (tmp_path / "a").write_bytes((mark + text.replace("\n", line_end)).encode(encoding))
        assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_is_read_or_refused_but_not_misread(tmp_path, encoding):
    (tmp_path / "a").write_bytes("reply = 'Dzień dobry'".encode(encoding))
    assert read_text(tmp_path / "a") == "reply = 'Dzień dobry'"
    (tmp_path / "a").write_bytes("Да, yes".encode(encoding))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Voilà", "cp1252"), ("Dzień dobry", "cp1250"), ("да", "cp1251"), ("今天", "gb18030")],
)
def test_an_older_encoding_is_refused_by_its_line(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(f"[llm]\nsystem_prompt = '{text}'\n".encode(encoding))
    with pytest.raises(InputError, match=r"line 2: this is not UTF-8\. Save it as UTF-8"):
        read_text(tmp_path / "a")
