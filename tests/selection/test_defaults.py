"""What the default rule achieves, on data with a known truth."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import hsfd


def rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2)))


def red_noise(seed, rho):
    """A year of daily AR(1) noise with no trend."""
    shocks = np.random.default_rng(seed).normal(size=(365, 4))
    time = pd.date_range("2020-01-01", periods=365)
    return xr.DataArray(lfilter([1], [1, -rho], shocks, axis=0), {"time": time}, ("time", "slot"))


def test_serial_noise_makes_a_wiggly_trend_only_under_shuffled_folds():
    records = [red_noise(seed, 0.7) for seed in range(5)]
    default, shuffled = (
        [da.hsbf.fit({"trend": da.time}, cv=cv).summary().edf["trend"] for da in records]
        for cv in (None, 10)
    )
    assert np.median(default) < 4
    assert min(shuffled) > 20


@pytest.mark.parametrize(("rho", "is_serial"), [(0.0, False), (0.8, True)])
def test_repr_and_default_folds_follow_serial_correlation(rho, is_serial):
    da = red_noise(0, rho)
    assert ("autocorrelation of 0." in repr(da.hsbf.fit({"trend": da.time}))) == is_serial
    predicted = da.hsbf.cross_validate({"trend": da.time}, None, method="mean")
    assert ("blocks of" in predicted.attrs["folds"]) == is_serial


@pytest.mark.parametrize("side", [-10.0, 10.0])
@pytest.mark.parametrize("seed", range(2))
def test_one_far_outlier_barely_changes_the_error_elsewhere(make_curves, seed, side):
    da, X = make_curves(300, seed=seed)
    truth, _ = make_curves(300, seed=seed, noise=0)
    spoiled = X.assign(a=np.r_[side, X.a[1:]])
    clean, with_outlier = (rmse(da.hsbf.fit(x).predict(X[1:]), truth[1:]) for x in (X, spoiled))
    assert with_outlier < 1.2 * clean


@pytest.mark.parametrize("fill", [-9999, 1e9, 3e9, 1e20, 9.97e36])
def test_unmasked_fill_value_is_named(curves, fill):
    da, X = curves
    with pytest.raises(ValueError, match=r"'a' .*(flag|fill value).*(NaN|missing)"):
        da.hsbf.fit(X.assign(a=np.r_[fill, X.a[1:]]))


@pytest.mark.parametrize("wild", [-5432.1, 2e5])
def test_wild_value_that_is_no_known_fill_is_harmless(curves, wild):
    da, X = curves
    rest = da[1:], X[1:].reset_index(drop=True)
    fit = da.hsbf.fit(X.assign(a=np.r_[wild, X.a[1:]]))
    assert fit.mse(*rest) < 1.3 * da.hsbf.fit(X).mse(*rest)


def test_without_a_penalty_the_candidates_widen_to_reach_an_outlier(curves):
    da, X = curves
    spoiled = X.assign(a=np.r_[10, X.a[1:]])
    fit = da.hsbf.fit(spoiled, terms=hsfd.Smooth(degree=0, penalty=0), cv=10)
    assert fit.bandwidths["a"] > 4.5


def test_generous_bounds_do_not_force_a_wide_bandwidth(curves):
    da, X = curves
    tight, generous = (da.hsbf.fit(X, terms=hsfd.Smooth(bounds=(0, end))) for end in (1, 10))
    assert generous.mse(da, X) < 1.3 * tight.mse(da, X)


def test_long_tail_does_not_force_a_wide_bandwidth_on_the_bulk():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1.5, 600)
    truth = np.sin(2 * np.minimum(x, 4))
    fit = xr.DataArray(truth + rng.normal(0, 0.1, x.size), dims="sample").hsbf.fit({"x": x})
    assert rmse(fit.predict({"x": x[x < 4]}), truth[x < 4]) < 0.05


def test_degree_one_is_chosen_for_a_steep_gentle_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=150)
    da = xr.DataArray(10 * x + x**2 + rng.normal(0, 0.1, x.size), dims="sample")
    assert da.hsbf.fit({"x": x}).summary().degree["x"] == 1


def test_constant_response_is_fitted_by_its_value(curves):
    da, X = curves
    fit = xr.full_like(da, 7.0).hsbf.fit(X)
    assert_allclose(fit.predict(X), 7.0)
    assert_allclose(fit.summary().share, 0, atol=1e-12)


@pytest.mark.parametrize("n", [5_000, 20_000, 40_000])
def test_long_record_recovers_the_truth(make_curves, n):
    da, X = make_curves(n)
    truth, _ = make_curves(n, noise=0)
    fit = da.hsbf.fit(X)
    # About 25 effective parameters for each cell, under noise of 0.2.
    assert rmse(fit.predict(X), truth) < 2 * 0.2 * np.sqrt(25 / n)
    assert_allclose(fit.selection.cv_error.min(), 0.2**2, rtol=0.05)


@pytest.mark.parametrize("copies", [25, 100, 200])
def test_long_record_of_copies_equals_the_short_one(make_curves, copies):
    """Repeated values are pooled, which is exact."""
    da, X = make_curves(200)
    rows, terms = np.tile(np.arange(200), copies), hsfd.Smooth(0.15, degree=1, penalty=0)
    long = da[rows].hsbf.fit(X.iloc[rows].reset_index(drop=True), terms=terms)
    assert_allclose(long.predict(X), da.hsbf.fit(X, terms=terms).predict(X), atol=1e-9)


@pytest.mark.parametrize(("n", "binned"), [(30_000, False), (30_001, True)])
def test_binning_a_long_record_changes_far_less_than_its_noise(make_curves, n, binned):
    da, X = make_curves(n)
    default = da.hsbf.fit(X, terms=hsfd.Smooth(0.15, degree=1))
    # A given grid turns binning off, so the default's own grids give the exact fit.
    grids = {
        name: hsfd.Smooth(0.15, degree=1, grid=default.components[name].sizes[name]) for name in X
    }
    change = rmse(default.predict(X), da.hsbf.fit(X, terms=grids).predict(X))
    assert (change > 1e-10) == binned
    assert change < 0.1 * 0.2 / np.sqrt(n)  # a tenth of the standard error of the mean


@pytest.mark.parametrize("n", [5_000, 20_000, 40_000])
def test_given_folds_are_exact_on_a_long_record(make_curves, n):
    da, X = make_curves(n)
    terms, half = hsfd.Smooth(0.1, degree=1, grid=21, bounds=(0, 1)), np.arange(n) % 2 == 0
    errors = [
        da.hsbf.fit(X, terms=terms, weights=rows * 1.0).mse(da.where(~rows[:, None]), X)
        for rows in (half, ~half)
    ]
    reported = da.hsbf.fit(X, terms=terms, cv=half).selection.cv_error.item()
    assert_allclose(reported, np.mean(errors), rtol=1e-8)


def test_a_curve_by_level_and_a_season_that_it_follows_hide_nothing_of_each_other():
    rng, day = np.random.default_rng(4), np.arange(1095)
    season, is_weekend = 2 * np.pi * day / 365, day % 7 > 4
    temperature = 10 - 10 * np.cos(season) + 3 * rng.normal(size=1095)
    truth = np.hypot(temperature - 14, 3) / (5 + 2 * is_weekend) + 0.3 * np.sin(3 * season)
    X = {"temperature": temperature, "weekend": is_weekend, "day": day}
    terms = {"temperature": hsfd.Smooth(by="weekend"), "day": hsfd.Periodic(365)}
    fit = xr.DataArray(truth + rng.normal(0, 0.03, 1095), dims="i").hsbf.fit(X, terms=terms)
    assert np.std(fit.predict(X) - truth) < 0.01  # least squares on 120 columns would leave this
