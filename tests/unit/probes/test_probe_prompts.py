"""What a probe sends."""

import pytest

from turnscope.core.errors import InputError
from turnscope.probes.prompts import read_prompts


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.txt", "Hi\r\n\r\n[aside] Bye\r\n"),
        ("p.json", '["Hi", {"prompt": "[aside] Bye"}]'),
        ("p.json", '{"prompts": ["Hi", [{"role": "user", "content": "[aside] Bye"}]]}'),
        ("p.jsonl", '"Hi"\n\n{"messages": [{"role": "user", "content": "[aside] Bye"}]}\n'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_form_of_prompt_file(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert [prompt.text for prompt in read_prompts(tmp_path / name)] == ["Hi", "[aside] Bye"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no prompts"), ('"a"\n{', "line 2"), ("[{}]", "needs `prompt`"), ('["a",', "not valid JSON")],
)
def test_a_bad_prompt_file_says_what_is_wrong(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path / "p.json")
