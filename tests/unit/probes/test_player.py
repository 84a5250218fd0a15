"""Where a probe's audio would sound."""

import numpy as np

from turnscope.probes.player import Player


def test_a_player_counts_leading_silence_and_only_the_gaps_that_are_heard():
    player, loud = Player(), np.full(1600, 0.1, np.float32)
    for at_ms, audio in [(100, loud * 0), (250, np.append(loud[:800] * 0, loud)), (300, loud), (560, loud)]:
        player.add(at_ms, audio)
    assert (player.first_block_ms, player.first_audible_ms) == (100, 300)
    assert player.figures == {"audio_ms": 450, "underruns": 1, "underrun_ms": 60}
