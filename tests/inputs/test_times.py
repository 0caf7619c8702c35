import datetime as dt

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hsfd.inputs import times

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]


@pytest.mark.parametrize("unit", ["h", "s", "ms", "us", "ns"])
def test_days_do_not_depend_on_the_unit(unit):
    stamps = np.array(["1969-12-31T18", "NaT", "1971-01-01T06"], dtype=f"datetime64[{unit}]")
    days = times.to_days(stamps, "standard")
    np.testing.assert_array_equal(days, [-0.25, np.nan, 365.25])
    np.testing.assert_array_equal(times.from_days(days, "standard", cftime=False), stamps)


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("start", ["0001-01-01", "1999-12-01"])
def test_days_agree_with_cftime_and_invert(calendar, start):
    dates = xr.date_range(start, periods=60, freq="1000003s", calendar=calendar, use_cftime=True)
    days = times.to_days(dates.values, calendar)
    expected = cftime.date2num(dates.values, "seconds since 1970-01-01", calendar) / 86400
    np.testing.assert_allclose(days, expected, rtol=1e-15)
    np.testing.assert_array_equal(times.from_days(days, calendar, cftime=True), dates.values)


def test_other_calendars_map_by_fraction_of_the_year():
    midyear = np.array([cftime.Datetime360Day(1972, 7, 1), None])
    assert times.is_time(midyear[::-1])
    np.testing.assert_array_equal(times.year_fraction(midyear), [0.5, np.nan])
    np.testing.assert_array_equal(times.to_days(midyear, "standard"), [730 + 183, np.nan])
    assert times.to_days(np.array(["1972-07-02"], "datetime64[D]"), "360_day") == 720 + 180


def test_strings_are_dates_of_the_calendar():
    assert times.as_times("2001-02-30", "360_day")[0] == cftime.Datetime360Day(2001, 2, 30)
    with pytest.raises(ValueError, match="2001-02-30.*standard"):
        times.as_times("2001-02-30", "standard")
    with pytest.raises(TypeError, match="Expected a date"):
        times.as_times(2001, "standard")


@pytest.mark.parametrize(
    "value", ["36h", pd.Timedelta(hours=36), dt.timedelta(1.5), np.timedelta64(36, "h")]
)
def test_durations(value):
    assert times.duration_in_days(value) == 1.5


@pytest.mark.parametrize("value", ["7", "soon", "NaT"])
def test_unreadable_durations_are_refused(value):
    with pytest.raises(ValueError, match="30D"):
        times.duration_in_days(value)


def test_local_clock_follows_daylight_saving():
    instants = np.array(["2020-01-01", "2020-07-01"], "datetime64[s]")
    hours = (times.local_clock(instants, "Europe/Paris") - instants) / np.timedelta64(1, "h")
    assert hours.tolist() == [1, 2]
    with pytest.raises(ValueError, match="Europe/Nowhere"):
        times.local_clock(instants, "Europe/Nowhere")
