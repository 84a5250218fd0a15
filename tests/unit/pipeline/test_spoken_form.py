"""Where a reply is cut, and what the voice is given."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnscope.config.loading import load_settings
from turnscope.core.chunker import Chunker
from turnscope.pipeline.text.spoken_form import spoken_form


def streamed(text, first_clause_words=0, hurried=False):
    """A character at a time, so that each cut is decided on as little as it ever can be."""
    chunker, pieces = Chunker(first_clause_words), []
    for character in text:
        pieces += chunker.feed(character) or (chunker.hurry() if hurried else [])
    return pieces + chunker.flush()


@pytest.mark.parametrize(
    "expected",
    [
        "We open at 8 a.m. on weekdays.| We close at 5 p.m.| Parking is free.",
        "Come at 8 a.m. Monday, or 9 A.M. EST.| Thanks.",
        "No.| Take bus No. 5.| The answer is no.| Parking is out.",
        "It is on Park Ave. near St. Mary's.| Ours is 12 Elm Dr.| Parking is free.",
        "On Friday Dr. Okafor is in, e.g. The Annex.| So am I.| Ask me.| J. K. Rowling is not.",
        "See https://example.com/a?b=1!c for more.| Or example.com?| Or www.example.com/?q=2.| Bye!",
        "See [Dr. Lee's page. Really!](https://a.b/?c) or ![this](x.png).| Good.",
        'He said "Stop.| Now."| **Bold.**| Done.',
        "یہ ہے۔| وہ ہے۔",
        "1. Mix it.| 2. Bake it.",
    ],
)
def test_sentences_end_where_they_should(expected):
    text = expected.replace("|", "")
    whole = Chunker(0)
    assert streamed(text) == whole.feed(text) + whole.flush() == expected.split("|")


def test_a_plain_sentence_is_released_by_the_space_after_it():
    assert Chunker(0).feed("We are open. ") == ["We are open."]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("It is $3.50, or £0.99.", "It is three dollars and fifty cents, or ninety-nine pence."),
        ("It made $2.5 million at $0.005 each.", "It made 2.5 million dollars at 0.005 dollars each."),
        ("Rooms are $80-$90/night.", "Rooms are 80 to ninety dollars per night."),
        ("Come at 8:00 or 8:05 p.m. today.", "Come at eight o'clock or eight oh five PM today."),
        ("We open 9:00 am - 5pm, Mon-Sat.", "We open nine AM to 5 PM, Monday to Saturday."),
        ("It is on Jan. 5 or 2026-03-04.", "It is on January fifth or March fourth, twenty twenty-six."),
        ("Try 25/12/2025 or 03/04/2026.", "Try December twenty-fifth, twenty twenty-five or 3, 4, 2026."),
        ("Please ask Dr. Okafor at 12 Elm Dr.", "Please ask Doctor Okafor at 12 Elm Drive."),
        ("Take bus No. 5 to St. Mary's on Park Ave.", "Take bus number 5 to Saint Mary's on Park Avenue."),
        ("Please call (415) 555-0132 in 94107.", "Please call 4 1 5, 5 5 5, 0 1 3 2 in 9 4 1 0 7."),
        ("It is 5 km, approx. 20 mins, on 5G.", "It is 5 kilometers, about 20 minutes, on 5 G."),
        ("Great 👍🏽 to see you 👨‍👩‍👧!", "Great to see you!"),
        ("See [our full dinner menu](https://a.com/m?x=1) now.", "See our full dinner menu now."),
        ("Go to https://example.com/book?day=2 now.", "Go to example dot com slash book now."),
        ("## Hours\n- **Open all day, every day** _mostly_", "Hours\nOpen all day, every day mostly"),
        (
            "Jan sat in the Sun with 10000 of 1,250.5 in May.",
            "Jan sat in the Sun with 10000 of 1,250.5 in May.",
        ),
    ],
)
def test_text_is_said_as_a_person_would_wherever_it_is_cut(written, said):
    assert spoken_form(written) == said
    for pieces in (streamed(written, 1), streamed(written, 2), streamed(written, 3, hurried=True)):
        assert re.findall(r"\w+", " ".join(map(spoken_form, pieces))) == re.findall(r"\w+", said)


def test_other_languages_lose_only_their_markup():
    german = load_settings("local", None, ["tts.model=de_DE-thorsten-medium"]).spoken_language
    written, said = "**Um 8:00** für 3,50 € 🙂", "Um 8:00 für 3,50 €"
    assert spoken_form(written, german) == spoken_form(written, spell_out=False) == said
    assert spoken_form("क्\u200dष", "hi") == "क्\u200dष"


@given(st.lists(st.sampled_from([*"$0139:/-.,[]()* \n", "9" * 100, "May ", "St", "a.m", "http://", "٣"])))
def test_no_text_is_lost_in_cutting_or_fails_to_be_spoken(parts):
    pieces = streamed(text := "".join(parts)[:200] + "end", 2)
    assert "".join(pieces) == text
    assert all(isinstance(spoken_form(piece), str) for piece in pieces)
