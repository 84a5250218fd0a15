"""Likenesses between the two sides that are no echo."""

import numpy as np
import pytest

from turnscope.instrumentation.detection.echo import EchoSuppressor
from turnscope.instrumentation.detection.frame_features import STEP


def learnt_delay(own, other):
    suppressor = EchoSuppressor()
    for step in zip(own.astype(np.float32), other.astype(np.float32), strict=True):
        suppressor.process(*step)
    return suppressor._delay


@pytest.mark.parametrize(("every", "delay"), [(10, 3200), (150, None)])
def test_rare_likenesses_in_a_long_call_do_not_add_up(every, delay):
    other, own = np.random.default_rng(0).normal(0, [[[0.1]], [[0.02]]], (2, 900, STEP))
    own[5::every] += 0.055 * np.roll(other, 3200)[5::every]
    assert learnt_delay(own, other) == delay


def test_the_edges_of_a_step_are_no_likeness():
    seconds = np.arange(100 * STEP).reshape(-1, STEP) / 16_000
    own, other = (level * np.sin(2 * np.pi * hz * seconds) for level, hz in ((0.05, 121), (0.1, 123)))
    floor = np.random.default_rng(0).normal(0, 1e-3, (2, *own.shape))
    assert learnt_delay(own + floor[0], other + floor[1]) is None
