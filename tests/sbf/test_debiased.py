"""The debiased curve, against the double smoothing written out by hand."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd


def test_it_is_the_weighted_mean_of_weighted_least_squares_lines():
    rng = np.random.default_rng(0)
    x, y, h = np.r_[0, 1, rng.random(198)], rng.normal(size=200), 0.3
    points, ends = np.linspace(0, 1, 9), np.r_[0.5, np.ones(7), 0.5]
    kernel = ends * np.maximum(1 - ((x[:, None] - points) / h) ** 2, 0) ** 2
    kernel /= kernel.sum(axis=1, keepdims=True)
    lines = np.column_stack([np.polyval(np.polyfit(x, y, 1, w=k**0.5), points) for k in kernel.T])
    at_points = ends * np.maximum(1 - ((points[:, None] - points) / h) ** 2, 0) ** 2
    expected = np.sum(at_points * lines, axis=1) / at_points.sum(axis=1)

    term = hsfd.Smooth(h, debias=True, penalty=0, grid=9)
    fit = xr.DataArray(y, dims="sample").hsbf.fit({"x": x}, terms=term)
    assert_allclose(fit.predict({"x": points}), expected, atol=1e-10)


@pytest.mark.parametrize("bandwidth", [0.1, 0.25])
def test_it_keeps_a_bend_that_local_lines_flatten(bandwidth):
    x = np.linspace(-1, 1, 2001)
    y, inner = xr.DataArray(x**2, dims="sample"), np.abs(x) < 0.5

    def bias(debias):
        fit = y.hsbf.fit({"x": x}, terms=hsfd.Smooth(bandwidth, degree=1, debias=debias))
        return np.abs(fit.predict({"x": x}) - y)[inner].mean()

    assert_allclose(bias(False), bandwidth**2 / 5, rtol=0.15)  # the kernel's second moment
    assert bias(True) < bias(False) / 5


def test_a_gap_between_the_samples_is_marked():
    x = np.r_[np.linspace(0, 1, 100), np.linspace(3, 4, 100)]
    y = xr.DataArray(np.sin(x), dims="sample")
    (effect,) = y.hsbf.fit({"x": x}, terms=hsfd.Smooth(0.3, debias=True)).effects
    marked = effect.axes[0].grid.points[list(effect.empty)]
    assert_allclose([marked.min(), marked.max()], [1.3, 2.7], atol=0.15)
