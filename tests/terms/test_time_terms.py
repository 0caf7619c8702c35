"""Trends and cycles of times, in any unit and calendar."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

pytestmark = pytest.mark.filterwarnings("error")

DAYS = pd.date_range("2019-01-01", "2021-12-31")
CALENDARS = ["standard", "noleap", "all_leap", "360_day"]
SEASON = {"t": hsfd.Periodic("year", 10, degree=1)}


def fit_times(y, times, terms):
    return xr.DataArray(np.asarray(y, float), dims="sample").hsbf.fit({"t": times}, terms=terms)


def phase(times):
    dates = xr.DataArray(times).dt
    return ((dates.dayofyear - 1) / dates.days_in_year).values


@pytest.mark.parametrize("term", [hsfd.Linear(), hsfd.Smooth(200, degree=1)], ids=repr)
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_trend_is_per_day_in_any_unit(term, unit):
    fit = fit_times(0.5 * np.arange(len(DAYS)), DAYS.as_unit(unit), {"t": term})
    assert fit.components["t"].t.dtype.kind == "M"
    assert_allclose(fit.derivative("t"), 0.5)
    assert_allclose(fit.contrast("t", "2020-01-11", np.datetime64("2020-01-01")), 5)
    for other in ("D", "s", "ns"):
        assert_allclose(fit.predict({"t": np.array(["2019-01-21"], f"datetime64[{other}]")}), 10)


@pytest.mark.parametrize("calendar", CALENDARS)
def test_trend_keeps_its_calendar(calendar):
    times = xr.date_range("2019", periods=500, calendar=calendar, use_cftime=True)
    fit = fit_times(np.arange(500), times, None)
    assert list(fit.components["t"].t.values[[0, -1]]) == [times[0], times[-1]]
    assert_allclose(fit.derivative("t"), 1)
    assert_allclose(fit.predict({"t": pd.to_datetime(["2020-01-01"])}), times.get_loc("2020").start)


@pytest.mark.parametrize(
    "bandwidth", ["60D", pd.Timedelta(days=60), np.timedelta64(1440, "h"), dt.timedelta(60)]
)
def test_bandwidth_may_be_a_duration(bandwidth):
    assert fit_times(phase(DAYS), DAYS, hsfd.Smooth(bandwidth, degree=0)).bandwidths == {"t": 60}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_season_is_true_to_the_calendar_and_carries_over_to_others(calendar):
    times = xr.date_range("2019", periods=1100, calendar=calendar, use_cftime=True)
    fit = fit_times(np.sin(2 * np.pi * phase(times)), times, SEASON)
    far = xr.date_range("2400", periods=60, freq="7D", calendar="360_day")
    for new in (times, DAYS, far):
        assert_allclose(fit.predict({"t": new}), np.sin(2 * np.pi * phase(new)), atol=0.01)


@pytest.mark.parametrize(
    ("period", "times", "peak", "length"),
    [
        ("year", DAYS, ("day_of_year", 100), 365.25),
        ("week", DAYS, ("day_of_week", 2), 7),
        ("day", pd.date_range("2020", periods=500, freq="h"), ("hour", 18), 24),
        ("day", pd.date_range("2020-03", periods=900, freq="h", tz="Europe/Rome"), ("hour", 6), 24),
    ],
    ids=["year", "week", "day", "local day"],
)
def test_cycle_is_shown_in_its_natural_unit(period, times, peak, length):
    field, position = peak
    y = np.cos(2 * np.pi * (getattr(times, field) - position) / length)
    fit = fit_times(y, times, {"t": hsfd.Periodic(period, length / 5, degree=0)})
    # The first harmonic's phase, since daily stamps leave a plateau around the weekly peak.
    curve = fit.components["t"]
    turn = np.angle(np.sum(curve.values * np.exp(2j * np.pi * curve.t.values / length)))
    assert_allclose(turn / (2 * np.pi) % 1 * length, position, atol=length / 200)
    assert fit.bandwidths["t"] == length / 5


def test_season_weekday_and_trend_share_one_time_axis():
    season, weekend = np.sin(2 * np.pi * phase(DAYS)), DAYS.day_of_week > 4
    noise = np.random.default_rng(0).normal(0, 0.05, len(DAYS))
    da = xr.DataArray(season - weekend + 0.002 * np.arange(len(DAYS)) + noise, {"time": DAYS})
    terms = {"season": hsfd.Periodic("year"), "weekday": hsfd.Periodic("week")}
    fit = da.hsbf.fit(dict.fromkeys(["season", "weekday", "trend"], da.time), terms=terms)
    assert_allclose(fit.contrast("season", 92, 275), 2, atol=0.05)
    assert_allclose(fit.contrast("weekday", 6, 2), -1, atol=0.05)
    assert_allclose(fit.contrast("trend", "2021-01-01", "2020-01-01"), 0.732, atol=0.05)


def test_season_and_trend_are_valid_within_one_year():
    da = xr.DataArray(np.sin(2 * np.pi * phase(DAYS[:365])), {"time": DAYS[:365]})
    X = {"season": da.time, "trend": da.time}
    fit = da.hsbf.fit(X, terms={"season": hsfd.Periodic("year"), "trend": hsfd.Linear()})
    assert fit.mse(da, X) < 1e-3


def test_numbers_cannot_stand_in_for_the_times_of_a_trend():
    with pytest.raises(TypeError, match=r"'t' needs times"):
        fit_times(phase(DAYS), DAYS, hsfd.Linear()).predict({"t": [1.0]})


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_xarray_writes_a_time_grid_in_a_unit_that_other_tools_read(tmp_path, calendar):
    """CDO and ncdump know no unit finer than seconds, and no fraction in the origin."""
    time = xr.date_range("2019-01-01", periods=100, calendar=calendar)
    da = xr.DataArray(np.sin(np.arange(100) / 20), {"time": time})
    fit = da.hsbf.fit({"trend": da.time}, terms=hsfd.Smooth(20, degree=1, grid=14))
    for result in (fit.components["trend"], fit.derivative("trend")):
        result.to_netcdf(tmp_path / "trend.nc")
        stored = xr.load_dataarray(tmp_path / "trend.nc", decode_times=False).trend
        assert stored.units == "seconds since 1970-01-01"
        first = 49 * 360 if calendar == "360_day" else 49 * 365 + 12
        assert_allclose(stored, (first + np.linspace(0, 99, 14)) * 86400, rtol=0, atol=1e-3)
