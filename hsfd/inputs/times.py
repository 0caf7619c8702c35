"""Times as numbers of days, for datetime64 of any unit and for cftime in any calendar."""

from __future__ import annotations

import datetime as dt
import os
import re
from contextlib import suppress
from operator import attrgetter, methodcaller
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hsfd.arrays import BoolArray, FloatArray, IntArray

MICROSECONDS_PER_DAY = 86_400_000_000
PROLEPTIC = "proleptic_gregorian"
SEVERAL_ZONES = "several"  # in place of a zone, for instants that share no clock

# These count the same days from 1970, so they convert without the fraction of the year.
_GREGORIAN = frozenset({"standard", "gregorian", PROLEPTIC})
_REFORM = np.datetime64("1582-10-15")  # before which the standard calendar is the Julian


def is_cftime(value: object) -> bool:
    """Whether one object is a cftime date. Asking does not import cftime."""
    return any(base.__module__.partition(".")[0] == "cftime" for base in type(value).__mro__)


def is_time(values: ArrayLike) -> bool:
    """Whether an array holds datetime64 or cftime dates."""
    values = np.asarray(values)
    return values.dtype.kind == "M" or is_cftime(first_object(values))


def calendar_of(values: ArrayLike) -> str:
    """The CF calendar of an array of times; datetime64 is Gregorian even before 1582."""
    first = first_object(np.asarray(values[:1] if isinstance(values, pd.Index) else values))
    return str(first.calendar) if is_cftime(first) else PROLEPTIC


def same_day_count(calendar: str, other: str) -> bool:
    """Whether a number of days since 1970 is the same instant in both calendars."""
    return calendar == other or {calendar, other} <= _GREGORIAN


def to_days(values: ArrayLike, calendar: str) -> FloatArray:
    """Days since 1970-01-01 of `calendar`, NaN where a time is missing.

    A time in another calendar keeps its year and its fraction of the year.

    Examples
    --------
    >>> to_days(np.array(["1970-01-02T12"], dtype="datetime64[h]"), "standard")
    array([1.5])
    """
    present, times = _present(values)
    if same_day_count(calendar_of(times), calendar):
        return _scatter(own_days(times), present)
    years, fraction = _year_and_fraction(times)
    start, length = year_spans(years, calendar, cftime=calendar != PROLEPTIC)
    return _scatter(start + fraction * length, present)


def from_days(days: ArrayLike, calendar: str, *, cftime: bool) -> np.ndarray:
    """The inverse of `to_days`: datetime64[us], or cftime objects with None for NaN."""
    days = np.asarray(days, dtype=np.float64)
    present = np.isfinite(days)
    whole, part = np.divmod(days[present], 1.0)
    # Float days are only good to a few microseconds; snapping keeps whole seconds whole.
    ticks = part * MICROSECONDS_PER_DAY
    seconds = np.round(ticks, -6)
    noise = np.spacing(np.abs(days[present])) * MICROSECONDS_PER_DAY
    ticks = np.where(np.abs(ticks - seconds) <= noise, seconds, np.round(ticks))
    offsets = whole.astype(np.int64) * MICROSECONDS_PER_DAY + ticks.astype(np.int64)
    if not cftime:
        times = np.full(days.shape, "NaT", dtype="datetime64[us]")
        times[present] = offsets.astype("datetime64[us]")
        return times
    from cftime import num2date

    dates = np.full(days.shape, None, dtype=object)
    if offsets.size:
        dates[present] = num2date(offsets, "microseconds since 1970-01-01", calendar)
    return dates


def year_fraction(values: ArrayLike) -> FloatArray:
    """How much of its own year has passed at each time, in [0, 1); NaN where missing."""
    present, times = _present(values)
    return _scatter(_year_and_fraction(times)[1], present)


def date_parts(times: np.ndarray) -> tuple[IntArray, IntArray, IntArray]:
    """Year, month and day of the month of times, none of them missing."""
    if times.dtype.kind != "M":
        return _field(times, "year"), _field(times, "month"), _field(times, "day")
    months = times.astype("datetime64[M]")
    years, month = np.divmod(months.astype(np.int64), 12)
    return years + 1970, month + 1, (times.astype("datetime64[D]") - months).astype(np.int64) + 1


def day_and_clock(times: np.ndarray) -> tuple[IntArray, IntArray]:
    """Whole days since 1970-01-01 of the times' own calendar, and microseconds since midnight.

    None of the times may be missing. Unlike `to_days`, this is exact.
    """
    if times.dtype.kind == "M":
        ticks = times.astype("datetime64[us]", copy=False).view(np.int64)
        days = ticks // MICROSECONDS_PER_DAY  # np.divmod takes several times as long
        return days, ticks - days * MICROSECONDS_PER_DAY
    days = np.fromiter(map(methodcaller("toordinal"), times), np.int64, times.size)
    minutes = _field(times, "hour") * 60 + _field(times, "minute")
    clock = (minutes * 60 + _field(times, "second")) * 1_000_000 + _field(times, "microsecond")
    return days - _new_year_ordinal(1970, calendar_of(times)), clock


def own_days(times: np.ndarray) -> FloatArray:
    """Days since 1970-01-01 of the times' own calendar. None of them may be missing."""
    days, clock = day_and_clock(times)
    return days + clock / MICROSECONDS_PER_DAY


def period_spans(times: np.ndarray, period: str) -> tuple[IntArray, IntArray]:
    """The first day, as in `own_days`, and the length of each time's day, month or year."""
    if times.dtype.kind == "M":
        own = times.astype(f"M8[{period[0].upper()}]")
        first, after = (edge.astype("M8[D]").astype(np.int64) for edge in (own, own + 1))
        return first, after - first
    if period == "day":
        return day_and_clock(times)[0], np.ones(times.size, np.int64)
    if period == "year":
        return year_spans(_field(times, "year"), calendar_of(times), cftime=True)
    first = day_and_clock(np.array([time.replace(day=1) for time in times]))[0]
    return first, _field(times, "daysinmonth")


def as_times(value: Any, calendar: str) -> np.ndarray:
    """A user's date, or list of dates, as a 1-D time array.

    Strings are read as dates of `calendar`, so ``"2001-02-30"`` is valid in ``"360_day"``.
    Other dates keep their own calendar. Those with a time zone become UTC instants.
    """
    items = np.asarray(value).ravel()
    if is_time(items):
        return items
    if items.dtype.kind not in "OUS" or any(isinstance(item, int | float) for item in items):
        raise TypeError(f"Expected a date such as '2001-06-30', not {value!r}.")
    try:
        return _parse(items, calendar)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot read {value!r} as a date of the {calendar} calendar. "
            "Write it like '2001-06-30' or '2001-06-30T12:00'."
        ) from error


def duration_in_days(value: Any) -> float:
    """The length in days of a Timedelta, timedelta, timedelta64 or a string such as ``"7D"``."""
    remedy = "Give a fixed length of time, such as '30D', '12h' or pd.Timedelta(days=30)."
    if not isinstance(value, str | dt.timedelta | np.timedelta64):
        raise TypeError(f"{value!r} is not a duration. {remedy}")
    # pandas would read a bare number as nanoseconds.
    if isinstance(value, str) and value.strip().replace(".", "").isdigit():
        raise ValueError(f"The duration {value!r} has no unit. {remedy}")
    # pandas would read its own "MS", the start of a month, as milliseconds.
    if isinstance(value, str) and value.strip().endswith("MS"):
        raise ValueError(f"Months, as in {value!r}, differ in length. {remedy}")
    try:
        # pandas 2 refuses NumPy's strings.
        days = pd.Timedelta(str(value) if isinstance(value, str) else value) / pd.Timedelta(days=1)
    except ValueError as error:
        raise ValueError(f"Cannot read {value!r} as a duration. {remedy}") from error
    if np.isnan(days):
        raise ValueError(f"The duration {value!r} is missing. {remedy}")
    return float(days)


def zone_name(zone: str | dt.tzinfo) -> str:
    """Name a time zone so that any machine finds it again: by its IANA name or fixed offset.

    Examples
    --------
    >>> zone_name("dateutil//usr/share/zoneinfo/Asia/Tokyo")
    'Asia/Tokyo'
    """
    # A fixed offset prints in its library's own way, or as any name that it was given.
    if not isinstance(zone, str) and (offset := zone.utcoffset(None)) is not None:
        return str(dt.timezone(offset))
    # dateutil knows a zone only by its file, and pandas reads a file that is absent as UTC.
    name = re.sub(r"^dateutil/|^tzfile\('|'\)$", "", str(zone))
    if re.fullmatch(r"UTC|(UTC)?[+-][\d:]+", name):
        return name
    if name == "tzlocal()":
        name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    for path in (name, os.path.realpath(name)):
        key = re.sub(r".*/zoneinfo[^/]*/(posix/|right/)?", "", re.sub(r"\\+", "/", path))
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(key).key
    raise ValueError(
        f"Unknown time zone {zone!r}. Give an IANA name such as 'Australia/Melbourne', as in "
        "times.tz_convert('Australia/Melbourne')."
    )


def mixed_zones(zoned: str, naive: str, zone: str | None) -> ValueError:
    """The error for times with a zone, called `zoned`, beside times without."""
    zone = "Europe/Paris" if zone in (None, SEVERAL_ZONES) else zone
    return ValueError(
        f"{zoned} have a time zone and {naive} have none, so they may be hours apart. Give both a "
        f"zone, with times.tz_localize({zone!r}) for local times or times.tz_localize('UTC') for "
        "UTC, or an offset as in '2001-06-30T12:00+02:00'. Or drop it, with "
        "times.tz_localize(None) for the local clock or times.tz_convert(None) for UTC."
    )


def local_clock(values: ArrayLike, timezone: str | dt.tzinfo | None) -> np.ndarray:
    """Naive UTC instants (datetime64) as the naive wall-clock times of a time zone, if any."""
    instants = np.asarray(values)
    if timezone is None:
        return instants
    if timezone == SEVERAL_ZONES:
        raise ValueError(
            "Times with several zones or offsets have no one clock to tell the day and hour by. "
            "Name it, as in pd.to_datetime(times, utc=True).tz_convert('Europe/Paris')."
        )
    zone = timezone if isinstance(timezone, dt.tzinfo) else zone_name(timezone)
    local = pd.DatetimeIndex(instants.ravel()).tz_localize("UTC").tz_convert(zone)
    return local.tz_localize(None).to_numpy().reshape(instants.shape)


def instants_of(clock: np.ndarray, timezone: str | None) -> np.ndarray:
    """The inverse of `local_clock`; a repeated time is its first, and a skipped one the next."""
    if timezone is None:
        return clock
    first = np.ones(len(clock), bool)
    local = pd.DatetimeIndex(clock).tz_localize(zone_name(timezone), first, "shift_forward")
    return local.tz_convert(None).to_numpy()


def _parse(items: np.ndarray, calendar: str) -> np.ndarray:
    is_text = all(isinstance(item, str) for item in items)
    if calendar in _GREGORIAN or not is_text:
        # pandas knows neither the Julian leap days nor, in version 2, any date before 1677.
        with suppress(*[ValueError] * is_text):
            dates = pd.to_datetime(items, utc=True, format="ISO8601").tz_localize(None).to_numpy()
            if not is_text or calendar == PROLEPTIC or not (dates.astype("M8[D]") < _REFORM).any():
                return dates
    import xarray as xr

    ranges = (
        xr.date_range(str(item), periods=1, calendar=calendar, use_cftime=True) for item in items
    )
    return np.array([dates[0] for dates in ranges], dtype=object)


def first_object(values: np.ndarray) -> Any:
    """The first entry of an object array that is not missing, else None."""
    if values.dtype != object:
        return None
    return next((item for item in values.flat if pd.isna(item) is not True), None)


def _present(values: ArrayLike) -> tuple[BoolArray, np.ndarray]:
    """Which times are not missing, and those times as a flat array."""
    values = np.asarray(values)
    present = ~np.asarray(pd.isna(values))
    if not present.any():
        return present, np.empty(0, dtype="datetime64[us]")
    if not is_time(values):
        raise TypeError(f"Expected datetime64 or cftime dates, not values of type {values.dtype}.")
    return present, values.ravel() if present.all() else values[present]


def _scatter(numbers: FloatArray, present: BoolArray) -> FloatArray:
    if numbers.size == present.size:
        return numbers.reshape(present.shape)
    result = np.full(present.shape, np.nan)
    result[present] = numbers
    return result


def _field(dates: np.ndarray, name: str) -> IntArray:
    return np.fromiter(map(attrgetter(name), dates), np.int64, dates.size)


def _year_and_fraction(times: np.ndarray) -> tuple[IntArray, FloatArray]:
    cftime = times.dtype.kind != "M"
    days, clock = day_and_clock(times)
    years = (
        _field(times, "year") if cftime else days.view("M8[D]").astype("M8[Y]").view("i8") + 1970
    )
    start, length = year_spans(years, calendar_of(times), cftime=cftime)
    return years, (days - start + clock / MICROSECONDS_PER_DAY) / length


def year_spans(years: IntArray, calendar: str, *, cftime: bool) -> tuple[IntArray, IntArray]:
    """The first day of each year, counted from 1970-01-01, and its number of days."""
    distinct_years = np.arange(years.min(initial=1970), years.max(initial=1970) + 2)
    if cftime:
        ordinals = np.array([_new_year_ordinal(year, calendar) for year in distinct_years.tolist()])
        starts = ordinals - _new_year_ordinal(1970, calendar)
    else:
        starts = (distinct_years - 1970).astype("M8[Y]").astype("M8[D]").astype(np.int64)
    position = years - distinct_years[0]
    return starts[position], np.diff(starts)[position]


def _new_year_ordinal(year: int, calendar: str) -> int:
    import cftime

    has_year_zero = True if year < 1 else None
    date = cftime.datetime(year, 1, 1, calendar=calendar, has_year_zero=has_year_zero)
    return int(date.toordinal())
