"""Large systems, which are solved by iteration, against the same systems written out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from hsfd import Interaction, Linear, Periodic, Smooth, budgets
from hsfd.sbf.estimating_equation import System
from hsfd.sbf.grids import AdaptiveScale, Circle, Line, TailTransform
from hsfd.sbf.kernels import KERNELS, Debiased, Local

GRIDS = [
    Line(9, 0, 1),
    Line(9, 0, 1, TailTransform(0.2, 0.7)),
    Line(9, 0, 1, AdaptiveScale((0, 0.1, 0.5, 1), (0, 0.3, 0.6, 1))),
    Circle(9, 0, 1),
]

TERMS = {
    "a": Smooth(bandwidth=0.3, degree=1, by="site", grid=9),
    "b": Periodic(1, bandwidth=0.2, degree=0, grid=12),
    "c": Smooth(bandwidth=1.0, degree=1, debias=True),
    "d": Smooth(bandwidth=0.4, degree=1, by="z", grid=7),
    "e": Linear(by="site"),
    ("b", "c"): Interaction((0.3, 2.0), grid=7, debias=True),
    ("a", "d"): Interaction(0.5, debias=True),
    ("site", "b"): Interaction((None, 0.3), grid=6),
}


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("bandwidth", "degree"), [(0.125, 1), (0.31, 0), (0.5, 1), (0.8, 1)])
@pytest.mark.parametrize("debias", [False, True])
def test_factored_columns_are_the_kernels_themselves(grid, kernel, bandwidth, degree, debias):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(size=600), grid.points, 0.2, 0.7][:, None]
    basis, weights = Local(grid, bandwidth, degree, 1.0, kernel), rng.uniform(size=(2, len(x)))
    basis = Debiased(grid, bandwidth, degree, 1.0, kernel, shown=grid) if debias else basis
    columns, features = basis.tabulate(x)
    found = basis.factorise(x, weights)
    assert_allclose(found.columns @ np.eye(basis.size), columns, atol=1e-12)
    assert_allclose(found.sums, weights @ features, atol=1e-10)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.uniform(size=(900, 6)), columns=[*"abcdez"])
    X = X.assign(c=rng.lognormal(size=900) + X.a, site=rng.choice([*"pqrs"], 900))
    X["b"] = np.floor(24 * X.b) / 24  # few values, which are pooled
    X.loc[X.site == "s", "a"] = 0.5
    mean = np.sin(5 * X.a) * (X.site == "p") + np.cos(2 * np.pi * X.b) * np.log(X.c) + X.d * X.z
    values = 1e4 + np.outer(mean, [1, -2, 0.5]) + rng.normal(0, 0.3, (900, 3))
    return xr.DataArray(values, dims=("sample", "cell")), X, rng.uniform(0.5, 2, 900)


def iterate_always(monkeypatch):
    monkeypatch.setattr(budgets, "SMALL_COEFFICIENTS", 30)
    monkeypatch.setattr(System, "iterates_for", lambda system, _: system.is_large)


@pytest.mark.filterwarnings("ignore:.*outside the support")
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("lazy", [False, True])
def test_iteration_gives_the_direct_solution(data, monkeypatch, gaps, lazy):
    y, X, weights = data
    if gaps:
        y = y.where((np.arange(900)[:, None] % [7, 11, 1000] != 3) | (y.sample < 5).values[:, None])
    options = {"dim": "sample", "terms": TERMS, "weights": weights}
    beyond = X.assign(c=X.c * 2, a=X.a * 1.2)
    expected = y.hsbf.fit(X, **options).predict(beyond)
    iterate_always(monkeypatch)
    found = (y.chunk(sample=300) if lazy else y).hsbf.fit(X, compute=not lazy, **options)
    assert_allclose(found.predict(beyond), expected, rtol=0, atol=1e-7)


def test_many_cells_get_the_same_fit_from_the_inverse(data, monkeypatch):
    y, X, _ = data
    expected = y.hsbf.fit(X, dim="sample", terms=TERMS).predict(X)
    monkeypatch.setattr(budgets, "SMALL_COEFFICIENTS", 30)
    monkeypatch.setattr(budgets, "WORK_VALUES", 2**12)
    wide = y.isel(cell=np.arange(300) % 3).hsbf.fit(X, dim="sample", terms=TERMS)
    assert_allclose(wide.predict(X)[:, :3], expected, rtol=0, atol=1e-7)


def test_approximate_diagnostics_are_near_the_exact_ones(data, monkeypatch):
    y, X, _ = data
    exact = y[:, 0].hsbf.fit(X, dim="sample", terms=TERMS).summary()
    iterate_always(monkeypatch)
    found = y[:, 0].hsbf.fit(X, dim="sample", terms=TERMS).summary()
    assert_allclose(found.share, exact.share, rtol=1e-6)
    assert_allclose(found.concurvity, exact.concurvity, atol=0.02)
    assert_allclose(found.edf, exact.edf, rtol=0.1, atol=1)


def test_a_line_for_each_of_200_levels_is_recovered():
    rng = np.random.default_rng(2)
    level, x, slopes = np.arange(3000) % 200, rng.uniform(size=3000), rng.normal(size=200)
    X, y = {"x": x, "site": level.astype(str)}, xr.DataArray(slopes[level] * x + level, dims="i")
    terms = {"x": Smooth(bandwidth=0.3, degree=1, by="site")}
    assert_allclose(y.hsbf.fit(X, terms=terms).predict(X), y, atol=1e-7)
    for options in ({"cv": 5}, {"solver": "backfitting"}, {"loss": "huber"}):
        with pytest.raises(ValueError, match=r"16,60\d coefficients, and the limit is 8,000"):
            y.hsbf.fit(X, terms=terms, **options)


@pytest.mark.parametrize("seed", range(5))
def test_an_iteration_that_goes_astray_gives_way_to_the_direct_solution(monkeypatch, seed):
    rng, is_wet = np.random.default_rng(seed), np.arange(30) < 10
    X = {"phase": np.sort(rng.random(30)) / 2, "rain": np.sort(rng.gamma(0.7, 8, 30) * is_wet)}
    y = xr.DataArray(rng.normal(size=30), dims="i")
    terms = {"phase": Periodic(1, 0.125), "rain": Linear()}
    terms["phase", "rain"] = Interaction((0.125, 0.9))  # most of whose windows are empty
    with monkeypatch.context() as patch:
        patch.setattr(budgets, "SMALL_COEFFICIENTS", 5000)
        expected = y.hsbf.fit(X, terms=terms).predict(X)
    iterate_always(monkeypatch)
    assert_allclose(y.hsbf.fit(X, terms=terms).predict(X), expected, atol=1e-7)


def test_a_line_that_a_large_factor_determines_is_refused():
    level = np.arange(1400) % 700
    y, X = xr.DataArray(np.sin(np.arange(1400)), dims="i"), {"site": level.astype(str)}
    with pytest.raises(ValueError, match="'site' and 'height' are collinear"):
        y.hsbf.fit(X | {"height": np.sqrt(level)}, terms={"height": Linear()})


def test_a_factor_of_1500_levels_gives_their_means():
    level = np.arange(4500) % 1500
    y = xr.DataArray(np.random.default_rng(3).normal(size=4500), dims="i")
    fitted = y.hsbf.fit({"site": level.astype(str)}).predict({"site": level[:1500].astype(str)})
    assert_allclose(fitted, y.values.reshape(3, -1).mean(axis=0), atol=1e-9)


def test_levels_on_separate_ranges_get_their_own_lines(monkeypatch):
    monkeypatch.setattr(System, "substitution", None)
    x, y = np.arange(2100.0), np.random.default_rng(5).normal(size=2100)
    X = {"x": x, "spell": (x // 6).astype(str)}
    fit = xr.DataArray(y, dims="i").hsbf.fit(X, terms={"x": Linear(by="spell")})
    lines = np.polyfit(np.arange(6), y.reshape(-1, 6).T, 1)
    assert_allclose(fit.predict(X), (np.vander(np.arange(6), 2) @ lines).T.ravel(), atol=1e-5)


def test_a_stalled_iteration_gives_way_to_the_direct_solution(data, monkeypatch):
    y, X, _ = data
    expected = y.hsbf.fit(X, dim="sample", terms=TERMS).predict(X)
    iterate_always(monkeypatch)
    monkeypatch.setattr("hsfd.sbf.matrix_free.TOLERANCE", 0.0)
    monkeypatch.setattr("hsfd.sbf.matrix_free.MOST_STEPS", 25)
    assert_allclose(y.hsbf.fit(X, dim="sample", terms=TERMS).predict(X), expected, atol=1e-7)
