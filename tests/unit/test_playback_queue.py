"""The one rule for where queued audio sounds."""

import numpy as np

from turnscope.core.playback_queue import PlaybackQueue


def piece(value, count):
    return np.full(count, value, np.int16)


def test_a_piece_plays_on_arrival_or_after_those_before_it():
    queue = PlaybackQueue()
    assert [queue.add(2, piece(1, 3)), queue.add(3, piece(2, 2)), queue.add(8, piece(3, 1))] == [2, 0, 1]
    assert queue.play(10).tolist() == [0, 0, 1, 1, 1, 2, 2, 0, 3, 0]


def test_a_piece_within_the_grace_leaves_no_gap():
    queue = PlaybackQueue(grace=2)
    assert [queue.add(0, piece(1, 1)), queue.add(3, piece(2, 1)), queue.add(5, piece(3, 1))] == [0, 0, 3]


def test_clearing_keeps_what_has_sounded():
    queue = PlaybackQueue()
    queue.add(0, piece(1, 5))
    assert (queue.clear(2), queue.clear(2), queue.play(4).tolist()) == (True, False, [1, 1, 0, 0])
