"""Which stretches of a caller's speech make one turn."""

import pytest

from turnscope.instrumentation.detection.speech_edges import Segment
from turnscope.instrumentation.detection.turn_grouping import AgentTalk


@pytest.mark.parametrize(
    ("resumes_ms", "reply", "turns"),
    [(2400, None, 1), (2500, None, 2), (2000, Segment(1600, 2100), 1), (2000, Segment(1400, 2100), 2)],
)
def test_speech_continues_a_turn_only_soon_and_before_the_agent_has_got_going(resumes_ms, reply, turns):
    sounds = AgentTalk([reply] if reply else []).sounds_of([Segment(0, 1000), Segment(resumes_ms, 5000)])
    assert [sound.backchannel for sound in sounds] == [False] * turns
