import numpy as np

from turnscope.pipeline.providers.local.models.graph import quantize


def test_no_pair_of_weights_can_saturate_16_bits_and_little_precision_is_lost():
    weight = np.random.default_rng(0).standard_t(5, (200, 512)).astype(np.float32)
    weight[0], weight[1] = 1, -1
    steps, scales = quantize(weight.copy())
    pairs = steps.astype(int).reshape(200, -1, 2)
    assert 255 * np.maximum(pairs, 0).sum(axis=2).max() < 2**15
    assert 255 * np.minimum(pairs, 0).sum(axis=2).min() >= -(2**15)
    assert (np.abs(steps * scales - weight) <= scales * 0.5001).all()
    assert np.median(scales.ravel() * 127 / np.abs(weight).max(axis=1)) < 1.25
