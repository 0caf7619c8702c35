"""Which samples count, how much, and how they are matched to their predictors."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

pytestmark = pytest.mark.filterwarnings("error")

FIXED = hsfd.Smooth(0.3, degree=1)


@pytest.mark.parametrize(
    "terms",
    [
        hsfd.Smooth(0.3, degree=0, penalty=0),
        hsfd.Smooth(0.3, degree=1, penalty=0),
        hsfd.Smooth(0.4, degree=1, penalty=0, by="f"),
        {"a": hsfd.Periodic(1, 0.2, degree=0, penalty=0), "b": hsfd.Linear(by="f")},
        {"a": hsfd.Smooth(0.3, degree=0, penalty=0, by="b")},
        {"a": hsfd.Linear(), "b": hsfd.Linear(), ("a", "b"): hsfd.Interaction(0.7, penalty=0)},
    ],
    ids=["constant", "local linear", "by factor", "periodic", "by number", "interaction"],
)
def test_integer_weight_equals_repeating_the_sample(curves, terms):
    da, X = curves
    X = X.assign(f=np.arange(len(X)) % 2 == 0)
    counts = np.random.default_rng(0).integers(1, 4, len(X))
    rows = np.repeat(np.arange(len(X)), counts)
    weighted = da.hsbf.fit(X, terms=terms, weights=counts)
    repeated = da[rows].hsbf.fit(X.iloc[rows].reset_index(drop=True), terms=terms)
    assert_allclose(weighted.intercept, repeated.intercept, atol=1e-9)
    for name, component in repeated.components.items():
        assert_allclose(weighted.components[name], component, atol=1e-9)


@pytest.mark.parametrize("factor", [1e-200, 7.0, 1e200])
def test_rescaling_the_weights_changes_nothing(curves, factor):
    da, X = curves
    weights = np.linspace(0.1, 2, len(X))
    plain, scaled = (da.hsbf.fit(X, weights=w) for w in (weights, factor * weights))
    assert_allclose(scaled.predict(X), plain.predict(X), atol=1e-9)
    assert_allclose(scaled.selection, plain.selection)


def test_zero_weight_leaves_a_sample_out_silently(curves):
    da, X = curves
    da[0], X.loc[0, "a"] = np.inf, 1e6
    fit = da.hsbf.fit(X, weights=np.arange(len(X)) > 0)
    rest = X[1:].reset_index(drop=True)
    assert_allclose(fit.predict(rest), da[1:].hsbf.fit(rest).predict(rest), atol=1e-9)


@pytest.mark.parametrize("terms", [None, FIXED], ids=["searched", "fixed"])
def test_incomplete_samples_are_left_out_with_one_warning(daily, terms):
    da, X = daily
    X.iloc[[0, 1], 0], X.iloc[1, 1], da[1:4] = np.nan, np.nan, np.nan
    with pytest.warns(UserWarning, match=r"4 of 80 samples.*'a'") as caught:
        fit = da.hsbf.fit(X, terms=terms)
    assert [warning.filename for warning in caught] == [__file__]
    assert "76 used" in repr(fit)
    assert "4 left out" in repr(fit)
    complete = da[4:].hsbf.fit(X, terms=terms)
    assert_allclose(fit.predict(X[4:]), complete.predict(X[4:]), atol=1e-9)


def test_mse_skips_incomplete_samples(daily):
    da, X = daily
    fit = da.hsbf.fit(X, terms=FIXED)
    expected = fit.mse(da[2:], X)
    X.iloc[0, 0], da[1] = np.nan, np.nan
    assert_allclose(fit.mse(da, X), expected)
    assert fit.residuals(da, X)[:2].isnull().all()


def test_samples_are_matched_by_label_in_any_order(daily):
    da, X = daily
    weights = pd.Series(np.linspace(1, 3, len(X)), X.index)
    expected = da[10:].hsbf.fit(X[10:], terms=FIXED, weights=weights[10:].to_numpy())
    columns = {"a": X.a[::-1], "b": X.b.sample(frac=1, random_state=0)}
    fit = da[10:].hsbf.fit(columns, terms=FIXED, weights=weights[::-1])
    assert_allclose(fit.components["a"], expected.components["a"], atol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda X: X.to_xarray(), id="Dataset"),
        pytest.param(lambda X: X.to_xarray().to_dataarray("predictor"), id="2-D DataArray"),
        pytest.param(lambda X: X.reset_index(drop=True), id="RangeIndex"),
        pytest.param(lambda X: {name: list(X[name]) for name in X}, id="lists"),
    ],
)
def test_every_form_of_x_gives_the_same_fit(daily, convert):
    da, X = daily
    fit, expected = (da.hsbf.fit(x, terms=FIXED) for x in (convert(X), X))
    assert_allclose(fit.predict(convert(X)), expected.predict(X), atol=1e-12)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_align_is_remembered(daily, calendar):
    da, X = daily
    starts = pd.date_range("2000-01-01", periods=len(X), freq="MS", name="time")
    middles = xr.date_range("2000", periods=len(X), freq="MS", calendar=calendar).shift(14, "D")
    monthly, table = da.assign_coords(time=middles), X.set_index(starts)[::-1]
    fit, expected = monthly.hsbf.fit(table, terms=FIXED, align="month"), da.hsbf.fit(X, terms=FIXED)
    assert_allclose(fit.residuals(monthly, table), expected.residuals(da, X), atol=1e-12)
    assert_allclose(fit.mse(monthly[:9], table), expected.mse(da[:9], X))
    with pytest.raises(ValueError, match="align="):
        monthly.hsbf.fit(table)


def test_samples_may_share_a_row(daily):
    da, _ = daily
    index = pd.Series([3.0, 1.0, 8.0], pd.date_range("2021", periods=3, freq="MS"), name="index")
    truth = da.copy(data=np.outer(index.to_numpy()[da.time.dt.month - 1], da.u))
    fit = truth.hsbf.fit(index, dim="time", terms={"index": hsfd.Linear()}, align="month")
    assert_allclose(fit.contrast("index", 2, 1), da.u, atol=1e-10)
