"""Differences between settings with their bands, area means, and slopes."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd
from hsfd import budgets

LAT = xr.DataArray([0.0, 20, 40, 60], dims="lat", attrs={"units": "degrees_north"})
LINEAR = {"x": hsfd.Linear()}
UP, DOWN = {"x": 0.5}, {"x": -0.5}


def red(rng, count, rho=0.7):
    values = rng.normal(size=count + 30)
    return np.convolve(values, rho ** np.arange(31), "valid") * np.sqrt(1 - rho**2)


def field(seed=0, count=200, width=10):
    """A slope of 1 under strong local white noise and weak red noise that all cells share."""
    rng = np.random.default_rng(seed)
    time = pd.date_range("2000", periods=count, freq="MS")
    x = xr.DataArray(red(rng, count), {"time": time}, attrs={"units": "K"})
    values = (x.values + 0.4 * red(rng, count))[:, None, None] + rng.normal(size=(count, 4, width))
    coords = {"time": time, "lat": LAT}
    return xr.DataArray(values, coords, ("time", "lat", "east"), attrs={"units": "mm"}), {"x": x}


def inferred(da, X, terms=LINEAR, **options):
    return da.hsbf.fit(X, terms=terms, **options).infer(da, X)


@pytest.fixture(scope="module")
def inference():
    return inferred(*field())


def test_a_difference_in_one_term_is_its_contrast(inference):
    xr.testing.assert_allclose(inference.difference(UP, DOWN), inference.contrast("x", 0.5, -0.5))


def test_a_difference_goes_through_an_interaction():
    da, X = field(count=400)
    X["season"] = da.time
    da = da + 2 * X["x"] * np.cos(2 * np.pi * da.time.dt.dayofyear / 365)
    terms = {"season": hsfd.Periodic("year"), ("x", "season"): hsfd.Interaction()}
    inference, days = inferred(da, X, terms), xr.DataArray([1, 183], {"month": [1, 7]})
    settings = UP | {"season": days}, DOWN | {"season": days}
    found = inference.difference(*settings, level=0.999)
    assert_allclose(found.estimate, inference.fit.difference(*settings))
    mean = inference.difference(*settings, level=0.999, mean_over=True)
    assert mean.estimate.dims == ("month",)
    assert (abs(mean.corrected - [3, -1]) < 3.3 * mean.stderr).all()
    assert (mean.stderr < 0.4).all()


@pytest.mark.parametrize("kind", ["mask", "weights"])
def test_an_area_mean_is_inferred_as_the_mean_of_the_responses_is(kind):
    da, X = field()
    da[:, 0, 0] = np.nan
    mask = (da.lat < 50) & (da.east < 6)
    weights = mask * (np.cos(np.radians(da.lat)) if kind == "mask" else 1 + da.east)
    found = inferred(da, X).difference(UP, DOWN, mean_over=mask if kind == "mask" else weights)
    expected = inferred(da.weighted(weights).mean(["lat", "east"]), X).contrast("x", 0.5, -0.5)
    xr.testing.assert_allclose(found, expected, rtol=1e-4)
    assert found.estimate.units == "mm"


def test_members_with_their_own_predictors():
    runs = [field(seed) for seed in range(3)]
    da, x = (
        xr.concat(parts, "member") for parts in zip(*((d, X["x"]) for d, X in runs), strict=True)
    )
    options = {"X": {"x": x}, "dim": ("member", "time")}
    found = inferred(da, **options).difference(UP, DOWN, mean_over=da.lat == 20)
    expected = inferred(da.sel(lat=20, drop=True).mean("east"), **options).contrast("x", 0.5, -0.5)
    xr.testing.assert_allclose(found, expected, rtol=1e-4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budgets, "TABLE_VALUES", 1000)
        bounded = inferred(da, **options).difference(UP, DOWN, mean_over=da.lat == 20)
    assert 1 < bounded.stderr / found.stderr < 3


def test_a_cell_with_gaps_is_an_area_too():
    da, X = field(count=600)
    da[:, 1, 2] = da[:, 1, 2].where(abs(X["x"]) < 0.7)
    found = inferred(da, X).difference(UP, DOWN, mean_over=(da.lat == 20) & (da.east == 2))
    expected = inferred(da[:, 1, 2].dropna("time"), X).contrast("x", 0.5, -0.5)
    assert_allclose(found.corrected, expected.corrected, rtol=1e-6)
    assert_allclose(found.stderr, expected.stderr, rtol=0.15)


def test_the_band_of_an_area_mean_covers_under_shared_red_noise():
    ratios = []
    for seed in range(60):
        found = inferred(*field(seed)).difference(UP, DOWN, 0.8, mean_over=True)
        ratios.append(abs(found.corrected - 1) / (found.upper - found.corrected))
    # Independent cells would give about 0.25, and cells in lockstep about 0.96.
    assert 0.67 <= np.mean(np.less(ratios, 1)) <= 0.92


def test_the_parts_of_an_element_are_kept():
    da, X = field()
    shares = np.exp(da * (da.east == 0))
    found = inferred(shares, X, space=hsfd.Simplex("east")).difference(UP, DOWN, mean_over=True)
    assert found.estimate.dims == ("east",)
    assert found.scale == "centred log-ratio"
    assert_allclose(found.corrected, np.eye(10)[0] - 0.1, atol=0.15)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda da: da.lat > 90, "no cell"),
        (lambda da: da.lat - 30, "not negative"),
        (lambda da: da > 0, "along some of"),
        (lambda da: "lat", "along some of"),
        (lambda da: da.lat[:2] > 0, "'lat'"),
    ],
)
def test_bad_areas_are_refused(inference, make, message):
    with pytest.raises(ValueError, match=message):
        inference.difference(UP, DOWN, mean_over=make(field()[0]))


def test_the_slope_of_a_line_is_its_change_per_unit(inference):
    slope, change = inference.derivative("x"), inference.contrast("x", 0.5, -0.5)
    assert_allclose(slope.estimate, inference.fit.derivative("x"))
    for name in ["lower", "upper", "pvalue"]:
        assert_allclose(slope[name][0], change[name], rtol=1e-6)
    assert slope.lower.units == "mm K^-1"


def test_the_band_of_a_slope_holds_the_true_one():
    rng = np.random.default_rng(0)
    X = {"x": rng.uniform(size=500)}
    da = xr.DataArray(np.sin(5 * X["x"])[:, None] + rng.normal(0, 0.3, (500, 30)), dims=("n", "u"))
    slope = inferred(da, X, None).derivative("x", 0.9)
    truth = 5 * np.cos(5 * slope.x)
    assert 0.85 < ((slope.lower < truth) & (truth < slope.upper)).mean() < 0.99


def test_a_record_that_is_kept_in_stretches(monkeypatch):
    da, X = field(count=1200)
    whole = inferred(da, X).difference(UP, DOWN, mean_over=True)
    monkeypatch.setattr(budgets, "KEPT_VALUES", 1)
    found = inferred(da, X).difference(UP, DOWN, mean_over=True)
    assert_allclose(found.corrected, whole.corrected)
    assert_allclose(found.stderr, whole.stderr, rtol=0.4)
    assert (found.upper - found.lower) / found.stderr > (whole.upper - whole.lower) / whole.stderr
