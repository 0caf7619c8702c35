import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hsfd.prepare.curves import to_curves


def series(time):
    return xr.DataArray(np.arange(len(time)), coords={"time": time}, name="load")


def pivot(da, zone):
    local = da.get_index("time").tz_localize("UTC").tz_convert(zone).tz_localize(None)
    keys = [local.normalize(), local.hour + local.minute / 60]
    return da.to_series().groupby(keys).mean().unstack()


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "Asia/Kolkata", "America/Sao_Paulo"])
@pytest.mark.parametrize("freq", ["1h", "15min"])
def test_days_equal_a_pivot_table_on_the_local_clock(zone, freq):
    da = series(pd.date_range("2016-02-10T05", "2016-11-02T09", freq=freq))
    da = da[np.random.default_rng(0).integers(da.size, size=da.size)]  # gaps, repeats, disorder
    da = (da + np.arange(da.size)).where(np.arange(da.size) % 7 > 0)
    curves, expected = to_curves(da, tz=zone), pivot(da, zone)
    assert curves.dims == ("day", "hour")
    np.testing.assert_array_equal(curves.day, expected.index)
    np.testing.assert_array_equal(curves.hour, expected.columns)
    np.testing.assert_allclose(curves, expected)


@pytest.mark.realdata
def test_victoria_has_six_daylight_saving_days(data_dir):
    demand = xr.load_dataset(data_dir / "victoria" / "vic_elec.nc").demand
    curves = to_curves(demand, tz="Australia/Melbourne")
    assert curves.shape == (1096, 48)
    skipped = curves.sel(day=["2012-10-07", "2013-10-06", "2014-10-05"], hour=[2, 2.5])
    assert skipped.isnull().sum() == curves.isnull().sum() == 6
    twice = demand.sel(time=["2012-03-31T15:00", "2012-03-31T16:00"])
    assert curves.sel(day="2012-04-01", hour=2) == twice.mean()
    np.testing.assert_allclose(curves, pivot(demand, "Australia/Melbourne"))


def test_zone_aware_stamps_use_their_own_clock():
    time = pd.date_range("2020-03-28", periods=47, freq="h", tz="Europe/Paris")
    curves = to_curves(series(time))
    np.testing.assert_array_equal(curves[1, :4], [24, 25, np.nan, 26])


@pytest.mark.parametrize("use_cftime", [False, True])
def test_weeks_start_on_monday(use_cftime):
    wednesday = xr.date_range("2024-01-03", periods=20, freq="12h", use_cftime=use_cftime)
    curves = to_curves(series(wednesday), "week")
    assert curves.week.dt.day.values.tolist() == [1, 8]
    np.testing.assert_array_equal(curves.hour, np.arange(0, 168, 12))
    np.testing.assert_array_equal(curves[0], [np.nan] * 4 + list(range(10)))


@pytest.mark.parametrize(
    ("calendar", "days"), [("standard", 366), ("noleap", 365), ("360_day", 360)]
)
def test_years_hold_daily_means(calendar, days):
    da = series(xr.date_range("2003-12-01", "2006-01-05", freq="12h", calendar=calendar))
    curves = to_curves(da, "year")
    assert dict(curves.sizes) == {"year": 4, "dayofyear": days}
    expected = da.to_series().groupby([da.time.dt.year.values, da.time.dt.dayofyear.values]).mean()
    np.testing.assert_array_equal(curves, expected.unstack())


def test_a_model_calendar_keeps_its_dates_in_a_time_zone():
    time = xr.date_range("2001-02-29T15", periods=48, freq="h", calendar="360_day")
    curves = to_curves(series(time), tz="Asia/Tokyo")
    assert curves.day.dt.strftime("%m-%d").values.tolist() == ["02-30", "03-01"]
    np.testing.assert_array_equal(curves, np.arange(48).reshape(2, 24))


def test_jitter_is_absorbed_and_stray_stamps_are_reported():
    time = pd.date_range("2020-01-01", periods=72, freq="h")
    jitter = pd.to_timedelta(np.random.default_rng(0).uniform(-40, 40, 72), "s")
    xr.testing.assert_equal(to_curves(series(time + jitter)), to_curves(series(time)))
    with pytest.warns(UserWarning, match="1 of 73 stamps"):
        curves = to_curves(series(time.append(time[:1] + pd.Timedelta("20min"))))
    assert curves[0, 0] == 36


def test_a_given_step_averages_booleans_into_shares():
    da = series(pd.date_range("2020-01-01", periods=24, freq="h")) < 15
    np.testing.assert_array_equal(to_curves(da, step="12h"), [[1, 0.25]])


@pytest.mark.parametrize("period", ["day", "week", "year"])
def test_chunked_equals_in_memory(period, monkeypatch):
    monkeypatch.setattr("hsfd.budgets.KEPT_VALUES", 100)
    time = pd.date_range("2019-12-20", periods=300, freq="3h").delete(slice(100, 190))
    da = (xr.DataArray([1, 2], coords={"site": ["a", "b"]}) * series(time)).astype("float32")
    da = da[:, [*range(209, -1, -1), 5]].assign_attrs(units="MW", valid_range=[0, 1])
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        lazy = to_curves(da.chunk(time=7, site=1), period)
    assert (lazy.dims[:2], lazy.dtype, lazy.attrs) == (("site", period), "float32", {"units": "MW"})
    xr.testing.assert_identical(lazy.compute(), to_curves(da, period))


HOURLY = series(pd.date_range("2020-01-01", periods=4, freq="h"))


@pytest.mark.parametrize(
    ("da", "options", "message"),
    [
        (HOURLY, {"period": "month"}, "period must be"),
        (HOURLY, {"tz": "Mars/Olympus"}, "Mars/Olympus"),
        (HOURLY, {"step": "7min"}, "divide a day"),
        (HOURLY.expand_dims(hour=2), {}, "'hour', which is taken"),
        (HOURLY * HOURLY.rename(time="lead"), {}, "dim="),
        (series([1, 2]), {}, "labelled with times"),
        (series(pd.to_datetime(["2020-01-01", None])), {}, "position 1"),
        (series(pd.date_range("2020-01-01", periods=9)), {}, "one value a day"),
        (series(np.array([0, 10**9, 10**9 + 1], "datetime64[s]")), {}, "limit"),
    ],
)
def test_errors_name_the_cause(da, options, message):
    with pytest.raises(ValueError, match=message):
        to_curves(da, **options)


def test_stamps_with_several_offsets_need_a_zone():
    stamps = pd.date_range("2021-03-27", periods=71, freq="h", tz="Europe/Paris")
    as_read = pd.Index([pd.Timestamp(str(stamp)) for stamp in stamps])
    series = xr.DataArray(stamps.hour, {"time": as_read}, "time")
    with pytest.raises(ValueError, match="several zones"):
        series.hsbf.to_curves()
    assert series.hsbf.to_curves(tz="Europe/Paris")[-1].values.tolist() == list(range(24))
