import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnscope.pipeline.chunker import Chunker
from turnscope.pipeline.providers.interfaces import Transcript
from turnscope.pipeline.providers.openai.thinking import ThinkingFilter
from turnscope.pipeline.settings import BACKCHANNELS, TurnSettings
from turnscope.pipeline.turns.backchannels import is_backchannel
from turnscope.pipeline.turns.end_of_turn import judge_words
from turnscope.pipeline.turns.history import History


def pieces(tokens, first_clause_words=0):
    chunker = Chunker(first_clause_words)
    return [piece for token in tokens for piece in chunker.feed(token)] + chunker.flush()


@pytest.mark.parametrize(
    ("expected", "first_clause_words"),
    [
        ("Dr. Lee paid $3.50 at example.com today.| Really?| Yes!", 0),
        ("1. Mix it.|\n2. Bake it.", 0),
        ("Sure,| I can do that, of course.| Next, please.", 3),
        ("It costs 1,000| dollars, all told.", 3),
        ("今天天气很好。|你想去哪里？|走吧", 0),
        ("好的，|我来帮你，请稍等。|谢谢！", 3),
    ],
)
def test_text_is_cut_where_a_speaker_would_pause(expected, first_clause_words):
    tokens = re.findall(r"\s*[A-Za-z]+|.", expected.replace("|", ""), re.DOTALL)
    assert pieces(tokens, first_clause_words) == expected.split("|")


@given(st.lists(st.text("ab .,!\n好。", max_size=5), max_size=40), st.integers(0, 4))
def test_chunking_loses_no_words(tokens, first_clause_words):
    found = pieces([*tokens, "end"], first_clause_words)
    assert "".join(found) == "".join(tokens) + "end"
    assert all(any(map(str.isalnum, piece)) for piece in found)


def test_text_with_no_punctuation_is_still_cut():
    assert max(map(len, pieces(["word "] * 200))) <= 245


def test_a_hurried_piece_ends_at_a_clause_or_a_whole_word():
    chunker = Chunker(0)
    chunker.feed("one two, three four fi")
    assert (chunker.hurry(), chunker.hurry(), chunker.hurry()) == (["one two,"], [" three four"], [])


@given(st.integers(1, 12))
def test_reasoning_between_tags_is_never_spoken_however_it_is_split(size):
    text, thinking = "<think>2 < 3, so</think>Yes, 2 < 3.", ThinkingFilter()
    assert "".join(thinking.feed(text[at : at + size]) for at in range(0, len(text), size)) == "Yes, 2 < 3."


def test_history_is_bounded_and_its_roles_alternate():
    history = History("system", 2)
    for said, heard in [("a", "1"), ("b", "2"), ("c", ""), ("d", "3")]:
        history.add(said, heard)
    assert [message["content"] for message in history.messages("e")] == ["system", "b", "2", "c d", "3", "e"]


@pytest.mark.parametrize(
    ("transcript", "silence_ms"),
    [
        ("When do you open?", 240),
        ("I would like a table for", 1200),
        ("Hello.", 1200),
        ("Hello, my name is Ada Park.", 1200),
        ("It is 4 1 5.", 1200),
        ("No.", 800),
        ("My name is Ada Park and I need a taxi.", None),
        ("I need a new one.", None),
    ],
)
def test_words_say_how_long_to_wait(transcript, silence_ms):
    verdict = judge_words(transcript, TurnSettings(), english=True)
    assert (verdict and verdict.silence_ms) == silence_ms


@pytest.mark.parametrize(
    ("text", "doubtful", "expected"),
    [
        ("Mm-hmm.", False, True),
        ("Uh-huh, I see.", False, True),
        ("", False, True),
        ("Mahum.", False, True),
        ("Got you.", False, True),
        ("Mom", True, True),
        ("Mom", False, False),
        ("Can you?", False, False),
        ("Tuesday.", False, False),
        ("Wait.", True, False),
        ("Okay, stop.", False, False),
    ],
)
def test_backchannels(text, doubtful, expected):
    assert is_backchannel(Transcript(text, doubtful), BACKCHANNELS) is expected
