import numpy as np
import pytest
from numpy.testing import assert_allclose

from hsfd.streaming.first_pass import Sketch


def test_inner_products_are_kept_on_average():
    values = 1 + np.random.default_rng(0).normal(size=(3, 400))
    scales = np.linspace(0.5, 1.5, 400)
    sketches = [
        Sketch(64, seed).apply((values * scales)[..., None], np.arange(400)) for seed in range(400)
    ]
    gram = np.mean([sketch @ sketch.T for sketch in sketches], axis=0)
    assert_allclose(gram, (values * scales**2) @ values.T, rtol=0.05)


@pytest.mark.parametrize("row_length", [64, 128, 256, 360])
def test_a_meridian_spreads_over_the_buckets(row_length):
    sketch = Sketch(128, seed=0).apply(np.eye(100)[..., None], row_length * np.arange(100))
    # 100 random draws from 128 buckets fill 70 on average, with a standard deviation of 3.
    assert np.count_nonzero(sketch.any(axis=0)) > 55
