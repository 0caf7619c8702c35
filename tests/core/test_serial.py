import numpy as np
import pytest
from scipy.signal import lfilter

from hsfd.core import serial


def autoregressive(rho, n=20_000):
    return lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=(n, 2)), axis=0)


@pytest.mark.parametrize("rho", [0.3, 0.6, 0.9])
def test_both_estimates_find_an_autoregression(rho):
    residuals = autoregressive(rho)
    assert serial.lag_one(residuals) == pytest.approx(rho, abs=0.02)
    assert serial.short_range_bound(residuals) == pytest.approx(rho, abs=0.04)


def test_a_slow_signal_fools_only_the_autocorrelation():
    residuals = autoregressive(0.0) + 5 * np.sin(np.arange(20_000) / 500)[:, None]
    assert serial.lag_one(residuals) > 0.9
    assert serial.short_range_bound(residuals) < 0.05


@pytest.mark.parametrize(
    ("rho", "samples", "length"), [(-0.3, 500, 1), (0, 500, 1), (0.6, 500, 10), (1.2, 500, 25)]
)
def test_block_length(rho, samples, length):
    assert serial.block_length(rho, samples) == length


def test_decay_sees_through_white_noise():
    residuals = autoregressive(0.9) + np.random.default_rng(1).normal(0, 2.3, (20_000, 2))
    assert serial.lag_one(residuals) == pytest.approx(0.45, abs=0.04)
    assert serial.decay(residuals) == pytest.approx(0.9, abs=0.02)
    assert serial.block_length(0.45, 20_000, 0.9) > 5 * serial.block_length(0.45, 20_000)


def test_dimensions_count_directions_of_equal_variance():
    assert serial.dimensions(np.diag([2.0, 2.0, 2.0, 0.0])) == pytest.approx(3)
    assert serial.dimensions(np.ones((5, 4))) == pytest.approx(1)
