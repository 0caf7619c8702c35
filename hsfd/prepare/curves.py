"""Folding a time series into daily, weekly or yearly curves."""

from __future__ import annotations

import datetime as dt
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs import times
from hsfd.inputs.alignment import Stamps, holds_times, stated_stamps
from hsfd.inputs.labels import descriptive_attrs, index_of
from hsfd.inputs.predictors import read_predictor
from hsfd.messages import warn
from hsfd.prepare.raw import describe, real_variable, relabel
from hsfd.streaming.preparing import fold_series

SECONDS_PER_DAY = 86_400

# What `to_series` cannot tell from the labels.
ZONE_ATTR, CALENDAR_ATTR = "series_time_zone", "series_calendar"

# Whole seconds that divide a minute, minutes that divide an hour, and hours that divide a day.
_USUAL_STEPS = np.array(
    [
        unit * count
        for unit, whole in ((1, 60), (60, 60), (3600, 24))
        for count in range(1, whole + 1)
        if whole % count == 0
    ]
)

DAYS_IN_LONGEST_YEAR = {"360_day": 360, "noleap": 365}

# Curves may hold this many slots, or this many for each stamp, whichever is more.
_MAX_SLOTS, _MAX_SLOTS_PER_STAMP = 10_000_000, 100


def to_curves(
    da: xr.DataArray,
    period: Literal["day", "week", "year"] = "day",
    *,
    tz: str | dt.tzinfo | None = None,
    dim: Hashable | None = None,
    step: str | dt.timedelta | np.timedelta64 | None = None,
    stamps: Stamps | None = None,
) -> xr.DataArray:
    """Fold a time series into one curve per day, week or year of the local clock.

    Values that share a slot are averaged, and a slot without a value is NaN.

    Parameters
    ----------
    da
        The series, in any order, with any other dimensions. Chunked data stay lazy.
    period
        ``"day"`` gives dimensions ``(day, hour)``, ``"week"`` gives ``(week, hour)`` from Monday
        midnight, and ``"year"`` gives daily means on ``(year, dayofyear)``.
    tz
        The time zone of the clock. Naive stamps are then UTC. By default the stamps' own clock.
    dim
        The time dimension, if there are several.
    step
        The length of a slot of a day or week, such as ``"30min"``. By default the series' own.
    stamps
        ``"end"`` if each stamp closes its interval, as with hour-ending readings. Slots are
        labelled by their start either way.

    Returns
    -------
    DataArray
        With the two new dimensions in place of the time dimension.

    Examples
    --------
    >>> time = xr.date_range("2024-05-01", periods=5, freq="8h")
    >>> curves = to_curves(xr.DataArray([1, 2, 3, 4, 5], coords={"time": time}))
    >>> curves.hour.values, curves.values
    (array([ 0.,  8., 16.]), array([[ 1.,  2.,  3.], [ 4.,  5., nan]]))
    """
    if period not in ("day", "week", "year"):
        raise ValueError(f"period must be 'day', 'week' or 'year', not {period!r}.")
    if period == "year" and step is not None:
        raise ValueError("Yearly curves have one slot a day. Leave out step=.")
    dim = time_dim(da, dim)
    series = real_variable(da, dim).transpose(dim, ...)
    clock = _Clock.of(da, dim, tz, step, ends=stated_stamps(da[dim], stamps) == "end")
    slots, coords = _year_slots(clock) if period == "year" else _clock_slots(clock, period, step)
    if own_zone := getattr(index_of(da, dim), "tz", None):
        with suppress(ValueError):  # a zone without a name
            coords[period].attrs[ZONE_ATTR] = times.zone_name(tz or own_zone)
    curves, width = (labels.size for labels in coords.values())
    folded = relabel(
        da,
        fold_series(_slot_means, series.data, slots, (curves, width)),
        (*coords, *series.dims[1:]),
        consumed=[dim],
        coords=coords,
        attrs=descriptive_attrs(da),
    )
    axis = da.dims.index(dim)
    return folded.transpose(*da.dims[:axis], *coords, *da.dims[axis + 1 :])


@dataclass(frozen=True, eq=False)
class _Clock:
    """Stamps as whole seconds since 1970-01-01 of their calendar."""

    instants: IntArray
    local: IntArray
    calendar: str
    cftime: bool

    @classmethod
    def of(
        cls, da: xr.DataArray, dim: Hashable, tz: str | dt.tzinfo | None, step: Any, *, ends: bool
    ) -> _Clock:
        """Read the stamps. Those that are `ends` of intervals become their starts."""
        index = index_of(da, dim)
        stamps = read_predictor(str(dim), index)
        if stamps.missing.any():
            raise ValueError(
                f"{dim!r} has no time at position {stamps.missing.argmax()}. Drop such values, "
                f"as in da.isel({dim}=da[{dim!r}].notnull())."
            )
        days, microseconds = times.day_and_clock(stamps.values)
        # Stamps decoded from floats can fall a hair before midnight.
        instants = days * SECONDS_PER_DAY + (microseconds + 500_000) // 1_000_000
        calendar, zone = times.calendar_of(stamps.values), tz or stamps.timezone
        # An interval of whole days follows the clock; a shorter one passes through its changes.
        back = _interval(instants, step) if ends else 0
        whole_days, seconds = divmod(back, SECONDS_PER_DAY)
        local = instants = instants - seconds
        if zone:
            local = instants + zone_offsets(instants, calendar, zone)
        local = local - whole_days * SECONDS_PER_DAY
        return cls(instants, local, calendar, stamps.values.dtype == object)

    def dates(self, days: IntArray) -> np.ndarray:
        return times.from_days(days, self.calendar, cftime=self.cftime)


def zone_offsets(instants: IntArray, calendar: str, zone: str | dt.tzinfo) -> IntArray:
    """By how many seconds a zone's clock is ahead at instants given as seconds since 1970."""
    if not times.same_day_count(calendar, times.PROLEPTIC):
        # A model calendar takes the zone's offset at the same point of the real year.
        dates = times.from_days(instants / SECONDS_PER_DAY, calendar, cftime=True)
        instants = np.rint(times.to_days(dates, times.PROLEPTIC) * SECONDS_PER_DAY).astype(np.int64)
    utc = instants.astype("datetime64[s]")
    return np.asarray((times.local_clock(utc, zone) - utc) // np.timedelta64(1, "s"))


def _interval(instants: IntArray, step: Any) -> int:
    """How many seconds before its stamp a reading counts: its length, or enough to be in a slot."""
    own = _sampling_step(instants)
    return own if step is None or own > _seconds(step) else 1


def time_dim(da: xr.DataArray, dim: Hashable | None) -> Hashable:
    """Find the one dimension that is labelled with times, or check `dim`."""
    found = [name for name in da.dims if dim in (None, name) and holds_times(index_of(da, name))]
    if len(found) > 1:
        raise ValueError(f"{describe(da)} has the time dimensions {found}. Choose one with dim=.")
    if not found:
        raise ValueError(
            f"{describe(da)} has no dimension {'' if dim is None else f'{dim!r} '}labelled with "
            f"times among {da.dims}. Assign one, as in "
            "da.assign_coords(time=pd.to_datetime(da.time))."
        )
    return found[0]


def _year_slots(clock: _Clock) -> tuple[IntArray, dict[Hashable, xr.Variable]]:
    """Each stamp's flat position in (year, dayofyear), and those two coordinates."""
    days, which = np.unique(clock.local // SECONDS_PER_DAY, return_inverse=True)
    dates = xr.DataArray(clock.dates(days)).dt
    years = dates.year.values
    width = DAYS_IN_LONGEST_YEAR.get(clock.calendar, 366)
    slots = (years - years[0]) * width + dates.dayofyear.values - 1
    attrs = {"long_name": "day of year", CALENDAR_ATTR: clock.calendar}
    return slots[which], {
        "year": xr.Variable("year", np.arange(years[0], years[-1] + 1)),
        "dayofyear": xr.Variable("dayofyear", np.arange(1, width + 1), attrs),
    }


def _clock_slots(
    clock: _Clock, period: str, duration: Any
) -> tuple[IntArray, dict[Hashable, xr.Variable]]:
    """Each stamp's flat position in (day or week, hour), and those two coordinates."""
    if duration is None:
        step, offset = _own_slots(clock, period)
        slots = (clock.local - offset + step // 2) // step
    else:
        step, offset = _seconds(duration), 0
        slots = clock.local // step
    per_day, length = SECONDS_PER_DAY // step, 7 if period == "week" else 1
    first_day = slots.min() // per_day
    if period == "week":
        first_day -= xr.DataArray(clock.dates(np.array([first_day]))).dt.dayofweek.item()
    slots -= first_day * per_day
    if slots.max() > (limit := max(_MAX_SLOTS, _MAX_SLOTS_PER_STAMP * slots.size)):
        raise ValueError(
            f"{slots.size:,} stamps would spread over {slots.max():,} slots of {step} s; the limit "
            f"is {limit:,}. Drop stray stamps, or pass a longer step=."
        )
    days = first_day + length * np.arange(slots.max() // (length * per_day) + 1)
    hours = (offset + step * np.arange(length * per_day)) / 3600
    # With units of "hours", older versions of xarray would reopen the coordinate as timedeltas.
    attrs = {"long_name": f"hour of {period}"}
    return slots, {
        period: xr.Variable(period, clock.dates(days)),
        "hour": xr.Variable("hour", hours, attrs),
    }


def _own_slots(clock: _Clock, period: str) -> tuple[int, int]:
    """The step of the series and the time of its first slot of the day, in seconds."""
    step = _sampling_step(clock.instants)
    if step == SECONDS_PER_DAY and period == "day":
        raise ValueError(
            "The series has at most one value a day, which makes no daily curve. "
            "Use period='week' or 'year'."
        )
    offset = _sampling_offset(clock.local, step)
    moves = np.abs((clock.local - offset + step // 2) % step - step // 2)
    if moved := np.count_nonzero(moves > step / 10):
        warn(
            f"{moved} of {moves.size} stamps lie between the slots, {step / 60:g} minutes "
            f"apart, and were moved to the nearest by up to {moves.max() / 60:g} minutes. "
            "Pass step= to choose the slots."
        )
    return step, offset


def _seconds(duration: Any) -> int:
    seconds = round(times.duration_in_days(duration) * SECONDS_PER_DAY, 6)
    if seconds < 1 or seconds % 1 or SECONDS_PER_DAY % seconds:
        raise ValueError(
            f"step must be whole seconds that divide a day, such as '30min', not {duration!r}."
        )
    return int(seconds)


def _sampling_step(seconds: IntArray) -> int:
    """The step in seconds, a divisor of one day, at which some instants were sampled."""
    gaps = np.diff(np.sort(seconds))
    gaps = gaps[gaps > 0]
    if not gaps.size:
        return SECONDS_PER_DAY
    # Absent stamps lengthen gaps and stray ones shorten a few; the lower quartile sees neither.
    gap = int(np.sort(gaps)[(gaps.size - 1) // 4])
    if SECONDS_PER_DAY % gap == 0 and np.mean(gaps == gap) >= 0.25:
        return gap
    return int(_USUAL_STEPS[np.abs(np.log(_USUAL_STEPS / gap)).argmin()])


def _sampling_offset(seconds: IntArray, step: int) -> int:
    """The time of the day's first slot: 1800 for hourly stamps at half past."""
    offsets = seconds % step
    counts = np.bincount(offsets)
    if counts.max() >= offsets.size / 4:
        return int(counts.argmax())
    # The stamps jitter, so take their mean on the circle, to the nearest twelfth of a step.
    turn = np.angle(np.exp(2j * np.pi * offsets / step).sum()) / (2 * np.pi)
    return round(turn * 12) % 12 * step // 12


def _slot_means(values: FloatArray, slots: IntArray, size: int) -> FloatArray:
    """Average (n, ...) values by their ascending `slots` into (size, ...), ignoring NaN."""
    means = np.full((size, *values.shape[1:]), np.nan, dtype=values.dtype)
    means[slots] = values
    repeats = np.bincount(slots, minlength=size)[slots] > 1
    if repeats.any():
        values, slots = values[repeats], slots[repeats]
        starts = np.flatnonzero(np.diff(slots, prepend=-1))
        observed = ~np.isnan(values)
        sums = np.add.reduceat(np.where(observed, values, 0), starts, dtype=np.float64)
        with np.errstate(invalid="ignore"):
            means[slots[starts]] = sums / np.add.reduceat(observed, starts, dtype=np.int64)
    return means
