import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnscope.core.chunker import Chunker
from turnscope.net.openai.thinking import ThinkingFilter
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
        ("It costs 1,000 dollars,| all told.", 3),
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
