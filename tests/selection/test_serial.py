import numpy as np
import pytest
from scipy.signal import lfilter

from hsfd.selection.default_rule import (
    block_length,
    decay,
    lag_one,
    noise_dimensions,
    short_range_bound,
)


def autoregressive(rho, n=20_000):
    return lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=(n, 2)), axis=0)


@pytest.mark.parametrize("rho", [0.3, 0.6, 0.9])
def test_both_estimates_find_an_autoregression(rho):
    residuals = autoregressive(rho)
    assert lag_one(residuals) == pytest.approx(rho, abs=0.02)
    assert short_range_bound(residuals) == pytest.approx(rho, abs=0.04)


def test_a_slow_signal_fools_only_the_autocorrelation():
    residuals = autoregressive(0.0) + 5 * np.sin(np.arange(20_000) / 500)[:, None]
    assert lag_one(residuals) > 0.9
    assert short_range_bound(residuals) < 0.05


@pytest.mark.parametrize(
    ("rho", "samples", "length"), [(-0.3, 500, 1), (0, 500, 1), (0.6, 500, 10), (1.2, 500, 25)]
)
def test_block_length(rho, samples, length):
    assert block_length(rho, samples) == length


def test_decay_sees_through_white_noise():
    residuals = autoregressive(0.9) + np.random.default_rng(1).normal(0, 2.3, (20_000, 2))
    assert lag_one(residuals) == pytest.approx(0.45, abs=0.04)
    assert decay(residuals) == pytest.approx(0.9, abs=0.02)
    assert block_length(0.45, 20_000, 0.9) > 5 * block_length(0.45, 20_000)


def test_dimensions_count_directions_of_equal_variance():
    assert noise_dimensions(np.diag([2.0, 2.0, 2.0, 0.0])) == pytest.approx(3)
    assert noise_dimensions(np.ones((5, 4))) == pytest.approx(1)
