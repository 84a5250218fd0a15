"""Settings and names that were misread, or gave a traceback."""

import os
from pathlib import Path

import pytest

from turnscope.config.loading import load_settings
from turnscope.core.errors import InputError
from turnscope.judging.budgets import parse_budgets
from turnscope.pipeline.stack import check_stack
from turnscope.results.folders import check_folder


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "more than 64 deep"),
        ("[llm.parameters]\n" + "a." * 1500 + "a = 1", "more than 64 deep"),
        ("turn.silence_ms = " + "9" * 4400, "too large a number"),
        ("llm.max_tokens = 0x" + "f" * 4400, "too large a number"),
        ("turn.silence_ms = true", "silence_ms: it takes a number"),
        ("llm.max_tokens = true", "max_tokens: it takes a number"),
        ("filler.after_ms = false", "after_ms: it takes a number"),
        ("budget.latency.p95 = true", "number"),
        ("budget.failures = true", "share|number"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_settings_file_gets_one_message(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        parse_budgets(load_settings("local", tmp_path / "a.toml").budget)


def test_true_stays_true_where_it_belongs():
    settings = load_settings(
        "sim", None, ["turn.speculate=false", "llm.provider=openai", "llm.parameters.think=true"]
    )
    assert (settings.turn.speculate, settings.llm.parameters) == (False, {"think": True})


@pytest.mark.parametrize("service", ["stt", "llm", "tts"])
def test_a_model_in_the_home_of_no_user_is_not_found(service):
    with pytest.raises(InputError, match=f"{service}.model"):
        check_stack(load_settings("local", None, [f"{service}.model=~nouser/model"]))


def test_bytes_that_are_not_utf8_are_refused_in_a_setting_and_in_out():
    stray = os.fsdecode(b"caf\xe9")
    with pytest.raises(InputError, match="not UTF-8"):
        load_settings("sim", None, [f"llm.reply={stray}"])
    with pytest.raises(InputError, match="not UTF-8"):
        check_folder(Path(stray))
