import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd

HOUR = np.linspace(0, 1, 13)
SHAPES = np.stack([np.ones(13), np.cos(np.pi * HOUR), np.cos(2 * np.pi * HOUR)])
LINES = {"t_pc1": hsfd.Linear(), "t_pc2": hsfd.Linear(), "t_pc3": hsfd.Linear()}


def days(n, seed):
    amounts = np.random.default_rng(seed).normal(size=(n, 3)) * [3, 2, 0.2]
    curves = xr.DataArray(amounts @ SHAPES, {"hour": HOUR}, ("day", "hour"))
    return curves, xr.DataArray(amounts @ [[1.0, 2], [0, -1], [3, 1]], dims=("day", "slot"))


def test_a_linear_functional_is_recovered_on_new_curves():
    (curves, y), (new, truth) = days(50, 0), days(7, 1)
    fit = y.hsbf.fit(
        {"t": curves.chunk(day=20)}, dim="day", terms={"t": hsfd.Functional(3)} | LINES
    )
    np.testing.assert_allclose(fit.predict({"t": new.T}), truth, atol=1e-9)


def test_the_default_keeps_most_of_the_variance():
    curves, y = days(80, 0)
    fit = y.hsbf.fit({"t": curves}, dim="day", terms={"t": hsfd.Functional()})
    assert list(fit.components) == ["t_pc1", "t_pc2"]


def test_a_curve_that_is_mostly_missing_or_has_no_weight_is_left_out():
    curves, y = days(50, 0)
    curves[:, 4] = np.nan
    terms = {"t": hsfd.Functional(3)} | LINES
    expected = y[2:].hsbf.fit({"t": curves[2:]}, dim="day", terms=terms)
    curves[0, 6:], curves[1, 2] = np.nan, np.inf
    with pytest.warns(UserWarning, match="Left out 1 of 50"):
        fit = y.hsbf.fit({"t": curves}, dim="day", terms=terms, weights=np.arange(50) != 1)
    xr.testing.assert_allclose(fit.components["t_pc2"], expected.components["t_pc2"])
    predicted = fit.predict({"t": curves[[0, 2]]})
    assert predicted.isnull().all("slot").values.tolist() == [True, False]


@pytest.mark.parametrize("in_training", [False, True])
def test_curves_with_a_few_gaps_are_scored_from_what_they_have(in_training, tmp_path):
    (curves, y), (new, truth) = days(60, 0), days(7, 1)
    if in_training:
        curves = curves.where(np.arange(13) != np.arange(60)[:, None] % 13)
    fit = y.hsbf.fit({"t": curves}, dim="day", terms={"t": hsfd.Functional(3)} | LINES)
    new = new.where(np.eye(7, 13) + np.eye(7, 13, 1) == 0)
    predicted = fit.predict({"t": new})
    np.testing.assert_allclose(predicted, truth, atol=1e-3 if in_training else 1e-7)
    fit.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_allclose(hsfd.open_fit(tmp_path / "fit.nc").predict({"t": new}), predicted)


def test_unusable_curves_are_named():
    curves, y = days(13, 0)
    terms = {"t": hsfd.Functional(1)}
    with pytest.raises(ValueError, match="'t' lacks over half its cells in every sample"):
        y.hsbf.fit({"t": curves.where(np.eye(13) == 1)}, dim="day", terms=terms)
    with pytest.raises(ValueError, match="'t' has rank 3"):
        y.hsbf.fit({"t": curves}, dim="day", terms={"t": hsfd.Functional(4)})
    fit = y.hsbf.fit({"t": curves}, dim="day", terms=terms)
    with pytest.raises(ValueError, match="'t' must lie on its training grid"):
        fit.predict({"t": curves[:, 1:]})


@pytest.mark.parametrize("term", [hsfd.Functional(), hsfd.LinearFunctional(), hsfd.Metric()])
def test_lagged_days_survive_missing_readings_and_the_spring_clock_change(term):
    rng = np.random.default_rng(0)
    time = pd.date_range("2013-08", "2013-12", freq="30min", tz="Australia/Melbourne")[:-1]
    readings = np.convolve(rng.normal(size=len(time) + 99), np.ones(100) / 10, "valid")
    readings[rng.random(len(time)) < 0.01] = np.nan
    days = xr.DataArray(readings, {"time": time}).hsbf.to_curves()
    assert days.sel(day="2013-10-06", hour=[2, 2.5]).isnull().all()
    X = {"yesterday": days.shift(day=1)[7:], "last_week": days.shift(day=7)[7:]}
    truth = X["yesterday"].mean("hour") + X["last_week"].mean("hour") / 2
    fit = (truth + 0.1 * rng.normal(size=len(truth))).hsbf.fit(X, terms=dict.fromkeys(X, term))
    assert fit.training.used == len(truth)
    assert abs(fit.predict(X) - truth).max(skipna=False) < 0.5 * truth.std()
