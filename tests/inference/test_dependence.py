"""Standard errors and tests for dates, groups and breaks, against closed forms and brute force."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.linalg import toeplitz
from scipy.signal import lfilter

import hsfd
from hsfd.inference.autoregression import Autoregression


def red(rng, rho, *shape):
    noise = rng.normal(size=(shape[0] + 100, *shape[1:]))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)[100:]


def infer_line(values, x, days=None, **options):
    coords = {} if days is None else {"day": ("row", np.datetime64("2000-01-01") + days)}
    da = xr.DataArray(values, coords, ("row", "cell")[: values.ndim])
    return da.hsbf.fit({"x": x}, dim="row", terms=hsfd.Linear(), **options).infer(da, {"x": x})


def slope_error(x, covariance):
    centred = x - x.mean()
    return np.sqrt(centred @ covariance @ centred) / (centred @ centred)


def test_equal_groups_get_the_analysis_of_their_means():
    rng = np.random.default_rng(0)
    groups, x = np.arange(60).repeat(5), np.arange(60) % 2.0
    y = rng.normal(size=60)[groups] + rng.normal(size=300)
    inference = infer_line(y, x[groups], groups=groups)
    means = stats.linregress(x, y.reshape(60, 5).mean(axis=1))
    found = inference.contrast("x", 1, 0)
    assert found.stderr == pytest.approx(means.stderr, rel=0.01)
    assert found.pvalue == pytest.approx(means.pvalue, abs=0.01)
    assert "300 samples in 60 groups" in repr(inference)


def test_a_terms_test_is_that_of_all_sign_changes():
    rng = np.random.default_rng(1)
    groups, x = np.arange(14).repeat(3), np.tile([-1.0, 0, 1], 14)
    y = x * rng.normal(0.4, 1, 14)[groups] + 0.1 * rng.normal(size=42)
    scores = np.bincount(groups, x * y)
    signs = np.array(list(itertools.product([-1, 1], repeat=14)))
    exact = np.mean(np.abs(signs @ scores) >= abs(scores.sum()))
    assert 0.01 < exact < 0.3
    assert infer_line(y, x, groups=groups).test().pvalue["x"] == pytest.approx(exact, rel=0.2)


def test_each_cell_has_its_own_correlation_within_groups():
    rng = np.random.default_rng(2)
    groups, x, common = np.arange(400).repeat(6), rng.normal(size=400), np.array([0, 0.5, 2])
    y = common * rng.normal(size=(400, 3))[groups] + rng.normal(size=(2400, 3))
    found = infer_line(y, x[groups], groups=groups).contrast("x", 1, 0).stderr
    means, centred = y.reshape(400, 6, 3).mean(axis=1), x - x.mean()
    sandwich = np.sqrt(centred**2 @ means**2) / (centred @ centred)
    np.testing.assert_allclose(found, sandwich, rtol=0.06)


@pytest.mark.parametrize("predictor", ["trend", "member"])
def test_shuffled_members_have_the_standard_error_of_their_runs(predictor):
    rng = np.random.default_rng(3)
    day, member = np.indices((200, 4)).reshape(2, -1)
    x = day / 200 if predictor == "trend" else member % 2.0
    y = (red(rng, 0.6, 200, 4, 40) + red(rng, 0.6, 200, 1, 40)).reshape(800, 40)
    covariance = np.kron(toeplitz(0.6 ** np.arange(200)), 1 + np.eye(4))
    rows = rng.permutation(800)
    found, same = (infer_line(y[r], x[r], day[r]) for r in (rows, slice(None)))
    stderr = found.contrast("x", 1, 0).stderr
    assert stderr.mean() == pytest.approx(slope_error(x, covariance), rel=0.06)
    np.testing.assert_allclose(stderr, same.contrast("x", 1, 0).stderr)
    pd.testing.assert_frame_equal(found.test(), same.test())


def test_the_sides_of_a_break_are_not_neighbours():
    rng = np.random.default_rng(4)
    days = np.flatnonzero(np.arange(3000) % 30 < 4)
    x = np.linspace(0, 1, len(days))
    inference = infer_line(red(rng, 0.8, 3000, 30)[days], x, days)
    expected = slope_error(x, 0.8 ** np.abs(days[:, None] - days))
    assert inference.autocorrelation == pytest.approx(0.8, abs=0.03)
    assert inference.contrast("x", 1, 0).stderr.mean() == pytest.approx(expected, rel=0.08)


def test_red_noise_under_white_noise_counts_in_full():
    rng = np.random.default_rng(5)
    x, y = np.linspace(0, 1, 600), red(rng, 0.9, 600, 40) + rng.normal(size=(600, 40))
    expected = slope_error(x, toeplitz(0.9 ** np.arange(600)) + np.eye(600))
    found = infer_line(y, x, np.arange(600)).contrast("x", 1, 0).stderr
    assert found.mean() == pytest.approx(expected, rel=0.1)


def test_a_flexible_trend_does_not_hide_the_autocorrelation():
    rng = np.random.default_rng(6)
    X = {"x": np.linspace(0, 1, 80)}
    da = xr.DataArray(red(rng, 0.6, 80, 200), dims=("row", "cell"))
    inference = da.hsbf.fit(X, dim="row", terms=hsfd.Smooth(0.2)).infer(da, X)
    assert inference.autocorrelation == pytest.approx(0.6, abs=0.03)  # the residuals' is 0.4


def test_what_a_trend_absorbs_of_a_short_record_is_not_taken_for_a_lack_of_slow_noise():
    rng = np.random.default_rng(13)
    X, covariance = {"x": np.linspace(0, 1, 40)}, toeplitz(0.4 ** np.arange(40))
    for _ in range(5):
        da = xr.DataArray(red(rng, 0.4, 40, 20), dims=("row", "cell"))
        found = da.hsbf.fit(X, dim="row").infer(da, X).contrast("x", 1, 0).stderr
        assert found.mean() > 0.8 * slope_error(X["x"], covariance)


def test_persistent_cells_among_quick_ones_count_in_full():
    rng, rhos = np.random.default_rng(14), (0.0, 0.3, 0.6, 0.9)
    x, y = np.linspace(0, 1, 300), np.hstack([red(rng, rho, 300, 30) for rho in rhos])
    found = infer_line(y, x, np.arange(300)).contrast("x", 1, 0).stderr.values.reshape(4, -1)
    expected = [slope_error(x, toeplitz(rho ** np.arange(300))) for rho in rhos]
    np.testing.assert_allclose(found.mean(axis=1), expected, rtol=0.15)


def panel(values, x, term):
    """Infer from ``(day, site, cell)``, and a predictor ``(day, site)``."""
    da = xr.DataArray(values, {"day": pd.date_range("2001", periods=len(x))}, ("day", "site", "c"))
    X = {"x": da.isel(c=0).copy(data=x)}
    return da.hsbf.fit(X, dim=("site", "day"), terms=term).infer(da, X)


def test_the_lasting_offsets_of_sites_count_without_groups():
    rng = np.random.default_rng(15)
    x = rng.normal(size=(50, 12)) + rng.normal(size=12)
    y = rng.normal(size=(50, 12, 40)) + rng.normal(size=(12, 40))
    covariance = np.eye(600) + np.kron(np.ones((50, 50)), np.eye(12))
    found = panel(y, x, hsfd.Linear()).contrast("x", 1, 0).stderr
    assert found.mean() == pytest.approx(slope_error(x.ravel(), covariance), rel=0.12)


def test_a_curve_cannot_hide_the_offsets_of_the_sites_that_it_runs_through():
    rng = np.random.default_rng(16)
    x = np.tile(np.linspace(0, 1, 10), (50, 1))
    y = rng.normal(size=(50, 10, 4)) + rng.normal(size=(10, 4))
    assert panel(y, x, hsfd.Smooth(0.12)).test().pvalue["x"] > 0.05


def test_a_large_model_does_not_make_independent_errors_look_persistent():
    rng = np.random.default_rng(12)
    X = {f"x{j}": rng.normal(size=120) for j in range(58)}
    for _ in range(6):
        da = xr.DataArray(
            rng.normal(size=(120, 6)), {"day": pd.date_range("2001", periods=120), "cell": range(6)}
        )
        inference = da.hsbf.fit(X, dim="day", terms=hsfd.Linear()).infer(da, X)
        assert abs(inference.autocorrelation) < 0.3


def test_a_plain_trend_in_red_noise_is_plainly_significant():
    rng = np.random.default_rng(7)
    x = np.linspace(0, 1, 150)
    y = 30 * x[:, None] + red(rng, 0.85, 150, 10)
    assert infer_line(y, x, np.arange(150)).test().pvalue["x"] < 1e-8


def test_noise_in_a_sparse_tail_widens_the_slope_as_it_should():
    rng = np.random.default_rng(8)
    x = (rng.uniform(size=800) > 0.8) * rng.exponential(size=800)
    found = infer_line((1 + x[:, None]) * rng.normal(size=(800, 60)), x).contrast("x", 1, 0)
    assert found.stderr.mean() == pytest.approx(slope_error(x, np.diag((1 + x) ** 2)), rel=0.1)


def test_a_large_field_gets_each_cells_autocorrelation_from_part_of_the_record(monkeypatch):
    monkeypatch.setattr("hsfd.budgets.KEPT_VALUES", 1)
    rng = np.random.default_rng(9)
    x, y = np.linspace(0, 1, 500), np.hstack([red(rng, rho, 500, 150) for rho in (0, 0.7)])
    found = infer_line(y, x, np.arange(500)).contrast("x", 1, 0).stderr.values.reshape(2, -1)
    expected = [slope_error(x, toeplitz(rho ** np.arange(500))) for rho in (0.0, 0.7)]
    np.testing.assert_allclose(found.mean(axis=1), expected, rtol=0.12)


@pytest.mark.parametrize("count", [2, 5])
def test_too_few_groups_give_nan_and_a_reason(count):
    rng = np.random.default_rng(10)
    x = rng.normal(size=100)
    with pytest.warns(UserWarning, match=f"NaN: {count} group.* at least 6"):
        inference = infer_line(x + rng.normal(size=100), x, groups=np.arange(100) % count)
    assert inference.test().pvalue.isna().all()
    assert "at least 6" in repr(inference)
    assert inference.band("x", simultaneous=True).lower.isnull().all()
    contrast = inference.contrast("x", 1, 0)
    assert contrast.pvalue.isnull()
    assert not contrast.significant


def test_an_arm_of_one_group_cannot_be_judged():
    rng = np.random.default_rng(11)
    groups = np.arange(20).repeat(8)
    X = {"treated": groups == 0, "x": rng.uniform(size=160)}
    da = xr.DataArray(rng.normal(size=20)[groups] + X["x"] + rng.normal(0, 0.1, 160), dims="row")
    inference = da.hsbf.fit(X, terms={"x": hsfd.Linear()}, groups=groups).infer(da, X)
    with pytest.warns(UserWarning, match="NaN for 'treated': too few of the 20 groups"):
        assert inference.test().pvalue.isna().tolist() == [True, False]
    with pytest.warns(UserWarning, match="NaN for 'treated'"):
        assert inference.contrast("treated", True, False).stderr.isnull()
    assert inference.band("x").stderr.notnull().all()


def test_what_a_fit_leaves_of_red_noise_at_each_date():
    places = np.r_[0:20, 25:45]
    spectrum = (1 - 0.6**2) / (1.36 - 1.2 * np.cos(np.linspace(0, np.pi, 46)))
    span = np.linalg.qr(np.vander(places / 45, 4)).Q
    left = np.eye(40) - span @ span.T
    expected = np.diag(left @ 0.6 ** np.abs(places - places[:, None]) @ left) / np.diag(left)
    found = Autoregression(places, spectrum, np.empty((0, 46)), np.ones(46)).retained(span)
    np.testing.assert_allclose(found, expected, atol=0.002)


def test_correlated_squares_count_only_where_both_have_weight():
    places, weights = np.arange(40), np.random.default_rng(0).random(40) ** 8
    spectrum = (1 - 0.6**2) / (1.36 - 1.2 * np.cos(np.linspace(0, np.pi, 41)))
    expected = weights @ toeplitz(0.36**places) @ weights / (weights @ weights) - 1
    serial = Autoregression(places, spectrum, np.empty((0, 41)), np.ones(41))
    assert serial.excess(weights[:, None])[0] == pytest.approx(expected)
