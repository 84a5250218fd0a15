"""Keeping the agent's voice out of the microphone, on arrays."""

import numpy as np

from turnscope.pipeline.transports.echo import HalfDuplex


def test_half_duplex_is_deaf_while_the_agent_sounds_and_a_little_after():
    guard, loud, silent = HalfDuplex(), np.full(320, 0.1, np.float32), np.zeros(320, np.float32)
    passed = [bool(guard.clean(loud, played).any()) for played in [silent, loud, *[silent] * 30]]
    assert passed == [True, *[False] * 20, *[True] * 11]
