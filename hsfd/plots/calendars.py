"""Words and ticks for dates and cycles. Matplotlib's own know only the standard calendar."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from hsfd.inputs import times

Marks = tuple[Callable[[float], str], dict[float, str]]
"""How to word any position, and the tick labels by position."""

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MOST_TICKS = 5
_STRIDES = [digit * 10**power for power in range(6) for digit in (1, 2, 5)]

# Frequency, its length in days, and the formats of a tick and of a date in a title.
_UNITS = (
    ("YS", 365, "%Y", "%b %Y"),
    ("MS", 30, "%b\n%Y", "%d %b %Y"),
    ("D", 1, "%d %b\n%Y", "%d %b %Y %H:%M"),
    ("h", 1 / 24, "%H:%M\n%d %b", "%d %b %H:%M"),
    ("min", 1 / 1440, "%H:%M", "%H:%M:%S"),
    ("s", 1 / 86400, "%H:%M:%S", "%H:%M:%S.%f"),
)


def date_marks(first: float, last: float, calendar: str) -> Marks:
    """Mark the range between two numbers of days since 1970."""
    frequency, length, on_tick, in_title = next(
        (unit for unit in _UNITS if last - first >= 2.5 * unit[1]), _UNITS[-1]
    )
    whole = min(length, 1)
    start, end = _date(np.floor(first / whole) * whole, calendar), _date(last, calendar)
    dates = xr.date_range(start, end, freq=frequency, calendar=calendar, use_cftime=True).values
    days = times.to_days(dates, calendar)
    year, month, _ = times.date_parts(dates)
    counts = {"YS": year, "MS": 12 * year + month - 1}.get(frequency, np.round(days / length))
    strides = (1, 2, 3, 6, 12, 15, 30) if frequency not in ("YS", "D") else _STRIDES
    stride = next(step for step in strides if (last - first) / length <= step * _MOST_TICKS + 1)
    shown = (counts % stride == 0) & (days >= first)
    ticks = {day: _date(day, calendar).strftime(on_tick) for day in days[shown]}
    return lambda day: _date(day, calendar).strftime(in_title), ticks


def cycle_marks(cycle: str, calendar: str) -> Marks:
    """Mark a day in hours, a week in days from Monday, or a year in days from 1."""
    if cycle == "day":
        return _clock, {float(hour): f"{hour:02d}:00" for hour in range(0, 25, 6)}
    if cycle == "week":
        ticks = dict(zip(np.arange(7.0), _WEEKDAYS, strict=True))
        return lambda day: f"{_WEEKDAYS[int(day) % 7]} {_clock(day % 1 * 24)}", ticks
    ticks = {day: _date(day - 1, calendar).strftime("%b") for day in _month_starts(calendar)[::2]}
    return lambda day: _date(day - 1, calendar).strftime("%d %b").lstrip("0"), ticks


def mid_months(calendar: str) -> list[float]:
    """Return the 15th of each month, in days of the year from 1."""
    return [day + 14 for day in _month_starts(calendar)]


def _month_starts(calendar: str) -> list[float]:
    months = xr.date_range("1970", periods=12, freq="MS", calendar=calendar, use_cftime=True)
    return list(times.to_days(months.values, calendar) + 1)


def _date(day: float, calendar: str) -> Any:
    return times.from_days([day], calendar, cftime=True)[0]


def _clock(hour: float) -> str:
    return "{:02d}:{:02d}".format(*divmod(round(hour * 60), 60))
