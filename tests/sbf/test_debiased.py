"""The debiased curve and interaction, against the double smoothing written out by hand."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.linalg import null_space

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


def test_an_interaction_is_the_mean_of_local_planes_that_hold_no_main_effect():
    rng = np.random.default_rng(1)
    x = np.r_[0, 1, rng.random(298)]
    z, h, points = (x + np.r_[0, 1, rng.random(298)]) / 2, 0.9, np.linspace(0, 1, 3)
    y = np.sin(3 * x * z) + rng.normal(0, 0.1, 300)

    def kernel(values):
        weights = [0.5, 1, 0.5] * np.maximum(1 - ((values[:, None] - points) / h) ** 2, 0) ** 2
        return weights / weights.sum(axis=1, keepdims=True)

    def lines(values):
        """Each point's local line at the samples, as (samples, points, coefficients)."""
        each = np.eye(3) * np.ones((len(values), 1, 1))
        return np.concatenate([each, each * (values[:, None] - points)[..., None]], axis=-1)

    # Least squares on a copy of each sample in each window, with the main effects as constraints.
    weights = kernel(x)[:, :, None] * kernel(z)[:, None]
    planes = np.einsum("iga,ikb->igkab", lines(x), lines(z)).reshape(-1, 36)
    mains = np.broadcast_arrays(lines(x)[:, :, None], lines(z)[:, None])
    mains = np.concatenate(mains, axis=-1).reshape(-1, 12)
    roots = np.sqrt(weights).reshape(-1, 1)
    free = null_space((mains * roots).T @ (planes * roots), rcond=1e-10)

    terms = {"x": hsfd.Linear(), "z": hsfd.Linear()}
    terms["x", "z"] = hsfd.Interaction(h, debias=True, penalty=0, grid=3)
    fit = xr.DataArray(y, dims="sample").hsbf.fit({"x": x, "z": z}, terms=terms)

    design = np.hstack([np.repeat(np.c_[x**0, x, z], 9, axis=0), planes @ free])
    theta = np.linalg.lstsq(design * roots, np.repeat(y, 9) * roots[:, 0])[0]
    heights = (free @ theta[3:]).reshape(6, 6)
    at_points = np.einsum("ig,iga->ia", kernel(points), lines(points))
    assert_allclose(fit.components["x:z"], at_points @ heights @ at_points.T, atol=1e-3)


@pytest.mark.parametrize("draw", ["uniform", "normal", "exponential"])
def test_the_default_interaction_recovers_a_product(draw):
    rng = np.random.default_rng(2)
    x, z = getattr(rng, draw)(size=(2, 500))
    y = xr.DataArray(x * z + rng.normal(0, 0.01, 500), dims="sample")
    fit = y.hsbf.fit({"x": x, "z": z}, terms={("x", "z"): hsfd.Interaction()})
    assert np.std(fit.predict({"x": x, "z": z}) - x * z) < 0.01


def test_each_axis_of_the_default_interaction_has_its_own_bandwidth():
    rng = np.random.default_rng(3)
    X = {"x": rng.uniform(-1, 1, 1000), "phase": rng.random(1000)}
    truth = X["x"] * np.cos(4 * np.pi * X["phase"])
    terms = {"phase": hsfd.Periodic(1), ("x", "phase"): hsfd.Interaction()}
    fit = xr.DataArray(truth + rng.normal(0, 0.2, 1000), dims="sample").hsbf.fit(X, terms=terms)
    straight, narrow = fit.bandwidths["x:phase"]
    assert straight > 1
    assert narrow < 0.2
    assert np.std(fit.predict(X) - truth) < 0.05
