"""LinearFunctional: known coefficients and lag profiles, on curves, fields and densities."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

HOUR = np.linspace(0, 24, 25)
TERMS = {"x": hsfd.LinearFunctional()}


def curves(n, seed=0):
    walk = np.random.default_rng(seed).normal(size=(n, len(HOUR))).cumsum(axis=1)
    coords = {"hour": ("hour", HOUR, {"units": "h"})}
    return xr.DataArray(10 + walk, coords, ("day", "hour"), attrs={"units": "K"})


def noisy(da, size, seed=1):
    return da + size * np.random.default_rng(seed).normal(size=da.shape)


def lagged(n, lags):
    time = pd.date_range("1950", periods=n, freq="MS")
    index = xr.DataArray(np.random.default_rng(0).normal(size=n), {"time": time})
    shifts = [index.shift(time=lag) for lag in range(lags)]
    return xr.concat(shifts, pd.Index(range(lags), name="lag"))


def test_a_known_coefficient_is_recovered_on_the_predictors_own_grid():
    x = curves(500)
    beta = np.sin(x.hour / 4) * xr.DataArray([1, -2, 0], {"hour_": [0, 1, 2]})
    y = noisy((x * beta).integrate("hour"), 0.5).rename(hour_="hour").assign_attrs(units="MW")
    fit = y.hsbf.fit({"x": x}, dim="day", terms=TERMS)
    component = fit.components["x"]
    assert component.dims == ("hour_predictor", "hour")
    assert_allclose(component.hour_predictor, HOUR)
    assert component.attrs["units"] == "MW (K h)^-1"
    assert np.sqrt(np.mean((component.values - beta.values) ** 2)) < 0.06
    assert_allclose(fit.intercept, y.mean("day"))
    new = curves(5, seed=2)
    change = (component.rename(hour="h", hour_predictor="hour") * (new - x.mean("day"))).integrate(
        "hour"
    )
    assert_allclose(
        fit.predict({"x": new}) - fit.intercept, change.transpose("day", "h"), atol=1e-8
    )
    assert_allclose(fit.contrast("x", new[0], new[1]), change.isel(day=0) - change.isel(day=1))


def test_a_known_lag_profile_is_recovered_as_a_plain_sum():
    x = lagged(600, 18)
    profile = np.exp(-x.lag / 4)
    y = noisy((x * profile).sum("lag"), 0.2)
    with pytest.warns(UserWarning, match="Left out 8 of 600"):
        fit = y.hsbf.fit({"x": x}, terms=TERMS)
    assert fit.components["x"].dims == ("lag",)
    assert_allclose(fit.components["x"], profile, atol=0.03)
    band = fit.infer(y, {"x": x}).band("x", simultaneous=True)
    assert ((band.lower < profile) & (profile < band.upper)).all()
    assert float((band.upper - band.lower).max()) < 0.1


def test_without_a_penalty_it_is_least_squares_in_each_cell():
    x = lagged(200, 6)[:, 6:]
    y = noisy(xr.zeros_like(x[:3]), 1).rename(lag="site").T
    y[::3, 1] = np.nan
    fit = y.hsbf.fit({"x": x}, terms={"x": hsfd.LinearFunctional(penalty=1e-9)})
    for site in range(3):
        seen = y[:, site].notnull().values
        expected = np.linalg.lstsq(np.c_[np.ones(194), x.T][seen], y.values[seen, site])[0]
        assert_allclose(fit.components["x"][:, site], expected[1:], atol=1e-6)


def test_a_field_with_a_mask_gives_a_map():
    coords = {"lat": np.linspace(-50, 50, 11), "lon": np.arange(0, 160, 10.0)}
    x = xr.DataArray(np.random.default_rng(0).normal(size=(900, 11, 16)), coords, ("t", *coords))
    x[:, :2, :3] = np.nan
    beta = np.exp(-((x.lat / 40) ** 2) - ((x.lon - 70) / 50) ** 2)
    y = hsfd.L2(("lat", "lon")).inner(x.fillna(0), beta)
    component = noisy(y, 0.3 * float(y.std())).hsbf.fit({"x": x}, terms=TERMS).components["x"]
    assert (component.isnull() == x[0].isnull()).all()
    assert float(np.sqrt(((component - beta) ** 2).mean())) < 0.05


def test_densities_act_through_their_centred_logs():
    space = hsfd.Density("hour")
    x = np.exp(curves(300) / 5).drop_attrs(deep=False)
    beta = np.cos(x.hour * np.pi / 12)
    y = noisy(space.inner(x, np.exp(beta)), 0.05)
    fit = y.hsbf.fit({"x": x}, terms={"x": hsfd.LinearFunctional(space)})
    assert_allclose(fit.components["x"], beta, atol=0.1)


def test_curves_of_low_rank_have_wide_bands_where_nothing_is_known():
    rng = np.random.default_rng(0)
    shapes = np.sin(np.outer([1, 2], HOUR) * np.pi / 12)
    x = xr.DataArray(rng.normal(size=(200, 2)) @ shapes, {"hour": HOUR}, ("day", "hour"))
    beta = 1 + np.sin(x.hour * np.pi / 12)
    y = noisy((x * beta).integrate("hour"), 0.5)
    inference = y.hsbf.fit({"x": x}, terms=TERMS).infer(y, {"x": x})
    band = inference.band("x")
    assert ((band.lower < beta) & (beta < band.upper)).all()
    assert inference.test().pvalue["x"] < 1e-6


def test_a_few_gaps_cost_no_sample_and_little_accuracy():
    x, new = curves(300), curves(50, seed=2)
    y = noisy((x * np.sin(x.hour / 4)).integrate("hour"), 0.5)
    holed = [c.where(np.random.default_rng(3).random(c.shape) > 0.03) for c in (x, new)]
    fit = y.hsbf.fit({"x": holed[0]}, terms=TERMS)
    assert fit.training.used == 300
    errors = fit.predict({"x": holed[1]}) - (new * np.sin(x.hour / 4)).integrate("hour")
    assert np.sqrt(np.mean(errors.values**2)) < 0.8


def test_what_has_no_meaning_is_named():
    x = curves(60)
    y = x.mean("hour")
    with pytest.raises(ValueError, match=r"one number a sample.*Linear\(\)"):
        y.hsbf.fit({"x": y}, terms=TERMS)
    with pytest.raises(ValueError, match="positive and finite"):
        hsfd.LinearFunctional(penalty=0)
    fit = y.hsbf.fit({"x": x}, terms=TERMS)
    with pytest.raises(ValueError, match="whole curve"):
        fit.contrast("x", 3, 0)
    with pytest.raises(ValueError, match="no slope"):
        fit.derivative("x")
    with pytest.raises(ValueError, match="training grid"):
        fit.predict({"x": x[:, 1:]})
