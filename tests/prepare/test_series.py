"""Curves unfold into the series that they came from."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import hsfd  # noqa: F401


def record(time):
    return xr.DataArray(np.arange(len(time), dtype=float), {"time": time}, "time", "load")


@pytest.mark.parametrize("stamps", [None, "end"])
@pytest.mark.parametrize("period", ["day", "week"])
@pytest.mark.parametrize(
    "zone", ["Europe/Paris", "Australia/Lord_Howe", "America/Sao_Paulo", "Asia/Kathmandu"]
)
def test_every_instant_comes_back_once(zone, period, stamps):
    time = pd.date_range("2017-01-04", "2018-01-03", freq="30min", unit="us")
    clock = (time - pd.Timedelta(minutes=30 if stamps else 0)).tz_localize("UTC").tz_convert(zone)
    # The two passes through a repeated slot are averaged.
    expected = record(time).to_series().groupby(clock.tz_localize(None)).transform("mean")
    curves = record(time).hsbf.to_curves(period, tz=zone, stamps=stamps)
    series = curves.drop_attrs().hsbf.to_series(zone, stamps=stamps)
    assert (np.diff(series.time) == np.timedelta64(30, "m")).all()
    xr.testing.assert_equal(series.dropna("time"), expected.to_xarray())
    xr.testing.assert_equal(series.hsbf.to_curves(period, tz=zone), curves)


def test_stamps_with_a_zone_have_it_again():
    load = record(pd.date_range("2024-03-30", "2024-04-01 23:00", freq="h", tz="Europe/Paris"))
    for tz in (None, "Europe/Paris"):
        xr.testing.assert_identical(load.hsbf.to_curves().hsbf.to_series(tz), load)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "all_leap"])
@pytest.mark.parametrize("period", ["week", "year"])
def test_calendars(calendar, period):
    load = record(xr.date_range("2003-05-01", "2005-02-01", calendar=calendar))
    curves = load.hsbf.to_curves(period)
    series = curves.hsbf.to_series()
    xr.testing.assert_identical(series.dropna("time"), load)
    assert len(set(np.diff(series.time))) == 1
    if calendar != "all_leap":
        xr.testing.assert_equal(curves.drop_attrs().hsbf.to_series(), series)


def test_a_model_calendar_follows_the_zone():
    load = record(xr.date_range("2004-03-20", "2004-04-05", freq="h", calendar="360_day"))
    series = load.hsbf.to_curves(tz="Europe/Paris").hsbf.to_series("Europe/Paris")
    xr.testing.assert_equal(series.dropna("time"), load)


def test_a_slot_longer_than_the_change_comes_once():
    days = pd.to_datetime(["2024-10-27", "2024-03-31"])
    curves = xr.DataArray([[4, 5, 6], [1, 2, 3]], {"date": days, "hour": [0, 2, 4]})
    series = curves.hsbf.to_series("Europe/Paris")
    assert_array_equal(series, [1, 2, 3, 4, 5, 6])
    assert_array_equal(series.time.dt.hour, [23, 1, 2, 22, 0, 3])


def test_draws_keep_their_dimensions_and_stay_lazy():
    coords = {"hour": np.arange(24), "draw": [7, 8], "day": pd.date_range("2024-10-26", periods=3)}
    draws = xr.DataArray(np.arange(144).reshape(24, 2, 3), coords, attrs={"units": "MW"})
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = draws.chunk(hour=5, day=2).hsbf.to_series("Europe/Paris")
    assert (lazy.sizes, lazy.attrs) == ({"draw": 2, "time": 73}, {"units": "MW"})
    one = draws.sel(draw=8, day="2024-10-27").hsbf.to_series("Europe/Paris")
    assert_array_equal(one, 4 + 6 * np.r_[0:3, 2:24])
    assert_array_equal(lazy.sel(draw=8)[24:49], one)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.rename(hour="slot"), "no curves along 'hour'"),
        (lambda c: c.drop_vars("day"), "labelled with times"),
        (lambda c: c.isel(day=[0, 0]), "two values for one time"),
        (lambda c: c.rename(hour="dayofyear"), "whole years"),
    ],
)
def test_what_is_not_curves_is_refused(change, message):
    curves = record(pd.date_range("2024", periods=48, freq="h")).hsbf.to_curves()
    with pytest.raises(ValueError, match=message):
        change(curves).hsbf.to_series()
