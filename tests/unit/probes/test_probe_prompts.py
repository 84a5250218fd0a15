"""What a probe sends."""

import pytest

from turnscope.core.errors import InputError
from turnscope.core.notices import Notice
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


@pytest.mark.parametrize(
    "text",
    [
        '{"system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}], "temperature": 0}',
        '{"system_prompt": "Be brief.", "prompt": "Hi", "temperature": 0}',
        '{"system": "Be brief.", "prompts": ["Hi"], "temperature": 0}',
    ],
)
def test_a_system_prompt_is_sent_and_a_key_that_is_not_read_is_named(tmp_path, text):
    (tmp_path / "p.json").write_text(text)
    with pytest.warns(Notice, match=r"ignored: temperature\."):
        (prompt,) = read_prompts(tmp_path / "p.json")
    assert [(one["role"], one["content"]) for one in prompt.messages] == [
        ("system", "Be brief."),
        ("user", "Hi"),
    ]


@pytest.mark.parametrize("value", ["[" * 100_000 + "]" * 100_000, "9" * 4400], ids=["deep", "huge"])
@pytest.mark.parametrize("before", ["", '"Hi"\n'])
def test_json_past_the_limits_is_one_message(tmp_path, before, value):
    (tmp_path / "p.jsonl").write_text(f'{before}{{"prompt": "Hi", "id": {value}}}')
    with pytest.raises(InputError, match=r"nested more than|too large"):
        read_prompts(tmp_path / "p.jsonl")
