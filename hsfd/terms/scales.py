"""Scales: how a predictor's own values become numbers, and grid points become coordinates."""

from abc import ABC, abstractmethod
from calendar import day_abbr, day_name, month_abbr, month_name
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs import times
from hsfd.inputs.predictors import Predictor, parse_dates, read_predictor
from hsfd.inputs.units import require_same_units

_KIND_WORDS = {"number": "numbers", "time": "times", "label": "labels", "curve": "curves"}
_CALENDAR_NAMES = (day_abbr, day_name, month_abbr, month_name)
# The cycles that are long enough to tell one day, month or year from the next.
_LONGER_CYCLES = {"day": ("week", "year"), "month": ("year",), "year": ()}
# Stamps "at the same place" of months differ by a day or two, since the months do.
_STAMP_SPREAD = 0.12


@dataclass(frozen=True)
class Scale(ABC):
    """Replays on new data the encoding that a predictor had in training."""

    name: str
    attrs: Mapping[str, str] = field(default_factory=dict, kw_only=True, compare=False)

    @abstractmethod
    def encode(self, predictor: Predictor) -> FloatArray:
        """Return the predictor as numbers, NaN where it is missing."""

    @property
    def parts(self) -> tuple["Scale", ...]:
        """The scales of the predictors that it reads: itself, unless it joins several."""
        return (self,)

    def locate(self, value: Any) -> Any:
        """Encode one value that the user typed."""
        predictor = read_predictor(self.name, value)
        infinite = predictor.kind == "number" and np.isinf(predictor.values).any()
        if len(predictor.values) != 1 or predictor.missing[0] or infinite:
            raise ValueError(f"Give one value of {self.name!r}, not {value!r}.")
        require_same_units(repr(self.name), self.attrs.get("units"), predictor.attrs.get("units"))
        return float(self.encode(predictor)[0])

    def decode(self, points: FloatArray) -> np.ndarray:
        """Return grid points in the predictor's own units."""
        return points

    def coordinate(self, points: FloatArray) -> xr.Variable:
        """Return grid points as a coordinate."""
        return xr.Variable(self.name, self.decode(points), dict(self.attrs))

    @property
    def unit(self) -> str | None:
        """The unit of the encoded numbers, and so of bandwidths."""
        return self.attrs.get("units")

    def length(self, value: Any) -> float:
        """Encode a bandwidth or a period."""
        if isinstance(value, Real) and not isinstance(value, np.timedelta64):
            return float(value)
        if self.unit not in ("days", "hours"):
            raise TypeError(f"{self.name!r} is not a time, so give a number, not {value!r}.")
        return times.duration_in_days(value) * (24 if self.unit == "hours" else 1)

    def _require_zone(self, predictor: Predictor, zoned: bool | None, zone: str | None) -> None:
        given = predictor.timezone is not None
        if zoned not in (None, given) and not predictor.missing.all():
            sides = f"The {'new' if given else 'training'} times of {self.name!r}"
            others = f"the {'training' if given else 'new'} times"
            raise times.mixed_zones(sides, others, predictor.timezone or zone)

    def _require(self, predictor: Predictor, kind: str) -> None:
        if predictor.kind != kind and not predictor.missing.all():
            raise TypeError(
                f"The term for {self.name!r} needs {_KIND_WORDS[kind]}, but it holds "
                f"{_KIND_WORDS[predictor.kind]}. Convert it, or fit with another kind of term."
            )


@dataclass(frozen=True)
class NumberScale(Scale):
    """Numbers as they are."""

    def encode(self, predictor: Predictor) -> FloatArray:
        """Return the numbers; booleans count as 0 and 1."""
        if predictor.values.dtype != bool:
            self._require(predictor, "number")
        numbers = np.full(len(predictor.missing), np.nan)
        numbers[~predictor.missing] = predictor.values[~predictor.missing]
        return numbers


@dataclass(frozen=True, kw_only=True)
class _DateScale(Scale):
    """Times of one calendar and clock.

    Attributes
    ----------
    resolution, anchor
        If the training stamps each stood for a whole day, month or year: which, and how far
        through it they lay, as a fraction. Any stamp is moved to that place in its own period.
    """

    calendar: str
    timezone: str | None = None
    resolution: str | None = None
    anchor: float = 0.0

    def _anchored(self, predictor: Predictor, spread: float = 1.0) -> Self:
        """Set `resolution` and `anchor`, if each stamp stands for a period of its own.

        The stamps' places in their periods, as fractions, may differ by at most `spread`.
        """
        if self.timezone == times.SEVERAL_ZONES:  # no clock, so no periods
            return replace(self, timezone="UTC")
        if predictor.resolution is None or predictor.missing.all():
            return self
        clock = times.local_clock(pd.unique(predictor.values[~predictor.missing]), self.timezone)
        first, length = times.period_spans(clock, predictor.resolution)
        # A stamp that closes its period stands a moment before the end; it counts as the start.
        places = ((times.own_days(clock) - first) / length).round(4) % 1
        if len(pd.unique(first)) < len(first) or np.ptp(places) > spread:
            return self
        return replace(self, resolution=predictor.resolution, anchor=float(np.median(places)))

    def _dates(self, predictor: Predictor, zoned: bool | None) -> Predictor:
        """Read new times as the training times were read."""
        predictor = parse_dates(predictor, self.calendar)
        self._require(predictor, "time")
        self._require_zone(predictor, zoned, self.timezone)
        if self.resolution is None or predictor.missing.all():
            return predictor
        stamps = predictor.values[~predictor.missing]
        clock = times.local_clock(stamps, self.timezone)
        first, length = times.period_spans(clock, self.resolution)
        is_cftime = clock.dtype.kind != "M"
        moved = times.from_days(
            first + self.anchor * length, times.calendar_of(clock), cftime=is_cftime
        )
        values = np.full(len(predictor.missing), None, moved.dtype)
        values[~predictor.missing] = times.instants_of(moved, self.timezone)
        return replace(predictor, values=values)


@dataclass(frozen=True, kw_only=True)
class TimeScale(_DateScale):
    """Times as days since 1970 in the training calendar, whatever their own unit.

    `zoned` tells whether the training times had a zone, or is None if that was not recorded.
    """

    cftime: bool
    zoned: bool | None = None

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        """Describe a time predictor."""
        return cls(
            predictor.name,
            calendar=times.calendar_of(predictor.values),
            timezone=predictor.timezone,
            cftime=predictor.values.dtype.kind != "M",
            zoned=predictor.timezone is not None,
            attrs={key: value for key, value in predictor.attrs.items() if key != "units"},
        )._anchored(predictor)

    @property
    def unit(self) -> str:
        """Days."""
        return "days"

    def encode(self, predictor: Predictor) -> FloatArray:
        """Return days."""
        return times.to_days(self._dates(predictor, self.zoned).values, self.calendar)

    def decode(self, points: FloatArray) -> np.ndarray:
        """Return times of the training kind."""
        return times.from_days(points, self.calendar, cftime=self.cftime)

    def coordinate(self, points: FloatArray) -> xr.Variable:
        """Return times that xarray writes in seconds: CDO and ncdump know no finer unit."""
        variable = super().coordinate(points)
        variable.encoding = {"units": "seconds since 1970-01-01", "dtype": "float64"}
        return variable


@dataclass(frozen=True, kw_only=True)
class PhaseScale(_DateScale):
    """Times as their place in the year, the week or the day, on the local clock.

    Without a `cycle` they are days since 1970, which a grid of any period wraps round.
    """

    cycle: str | None

    CYCLES: ClassVar[Mapping[str | None, str]] = {
        None: "days into the cycle",
        "year": "day of year",
        "week": "day of week (Monday 0)",
        "day": "hour of day",
    }

    @classmethod
    def of(cls, predictor: Predictor, cycle: str | None) -> Self:
        """Describe a time predictor on one of the `CYCLES`."""
        calendar, attrs = times.calendar_of(predictor.values), {"long_name": cls.CYCLES[cycle]}
        scale = cls(
            predictor.name, cycle=cycle, calendar=calendar, timezone=predictor.timezone, attrs=attrs
        )
        if cycle is None:  # the cycle may be so short that uneven stamps are what it is about
            return scale._anchored(predictor, _STAMP_SPREAD)
        is_longer = cycle in _LONGER_CYCLES.get(str(predictor.resolution), ())
        has_clock = predictor.timezone != times.SEVERAL_ZONES
        return scale._anchored(predictor) if is_longer and has_clock else scale

    @property
    def start(self) -> float:
        """The phase at which a cycle begins."""
        return 1.0 if self.cycle == "year" else 0.0

    @property
    def period(self) -> float:
        """The length of a cycle. A leap year is squeezed onto the days of a common one."""
        days_in_year = {"360_day": 360.0, "all_leap": 366.0}.get(self.calendar, 365.0)
        return {"year": days_in_year, "week": 7.0, "day": 24.0}[str(self.cycle)]

    @property
    def unit(self) -> str:
        """Hours for a daily cycle, else days."""
        return "hours" if self.cycle == "day" else "days"

    def encode(self, predictor: Predictor) -> FloatArray:
        """Return the phase. Numbers, such as a component's grid, are phases already."""
        if predictor.kind == "number":
            return predictor.values
        predictor = self._dates(predictor, self.timezone is not None)
        phase, present = np.full(len(predictor.missing), np.nan), ~predictor.missing
        stamps = predictor.values[present]
        if len(stamps):
            phase[present] = self._phase(times.local_clock(stamps, self.cycle and self.timezone))
        return phase

    def _phase(self, stamps: np.ndarray) -> FloatArray:
        if self.cycle is None:
            return times.to_days(stamps, self.calendar)
        if self.cycle == "year":
            return self.start + times.year_fraction(stamps) * self.period
        days, clock = times.day_and_clock(stamps)
        fraction = clock / times.MICROSECONDS_PER_DAY
        if self.cycle == "day":
            return fraction * self.period
        first = pd.Timestamp(stamps[0]).weekday() if stamps.dtype.kind == "M" else stamps[0].dayofwk
        return np.asarray((days - days[0] + first) % 7 + fraction)


@dataclass(frozen=True)
class LevelScale(Scale):
    """The levels of a factor as the codes 0, 1, ..."""

    levels: tuple[Any, ...]
    zoned: bool | None = None

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        """Collect the levels that occur, in a categorical's or the calendar's order, or sorted."""
        found = _distinct(predictor)[1]
        order = {
            level: place for place, level in enumerate(predictor.levels or _in_calendar(found))
        }
        found.sort(key=lambda level: (order.get(level, len(order)), isinstance(level, str), level))
        zoned = predictor.timezone is not None if predictor.kind == "time" else None
        return cls(predictor.name, tuple(found), zoned, attrs=predictor.attrs)

    def encode(self, predictor: Predictor) -> FloatArray:
        """Return the codes."""
        if predictor.kind == "time":
            self._require_zone(predictor, self.zoned, None)
        index, found = _distinct(predictor)
        codes = {_key(level): code for code, level in enumerate(self.levels)}
        if unseen := [level for level in found if _key(level) not in codes]:
            known = ", ".join(map(repr, self.levels[:12])) + ", ..." * (len(self.levels) > 12)
            raise ValueError(
                f"{self.name!r} has the level {unseen[0]!r}, which was not seen in training. "
                f"Use one of {known}, or refit with samples of that level."
            )
        found_codes = np.array([codes[_key(level)] for level in found], float)
        encoded = np.full(len(predictor.missing), np.nan)
        encoded[~predictor.missing] = found_codes[index]
        return encoded

    def decode(self, points: FloatArray) -> np.ndarray:
        """Return the levels."""
        return np.array(self.levels)[points.astype(int)]


def _in_calendar(levels: list[Any]) -> list[Any]:
    """Return the levels that name weekdays, or else months, in their order, if several do."""
    found = (
        [level for name in names for level in levels if name and str(level).lower() == name.lower()]
        for names in _CALENDAR_NAMES
    )
    most = max(found, key=len)
    return most if len(most) > 1 else []


def _distinct(predictor: Predictor) -> tuple[np.ndarray, list[Any]]:
    """Return the distinct values present, as plain Python values, and which one each row has."""
    index, distinct = predictor.factorized
    if predictor.kind == "time":
        return index, [str(pd.Timestamp(t) if distinct.dtype.kind == "M" else t) for t in distinct]
    if predictor.kind == "number":
        return index, [_as_typed(number) for number in distinct.tolist()]
    return index, [item.item() if isinstance(item, np.generic) else item for item in distinct]


def _key(level: Any) -> Any:
    """Write a categorical's date as `_distinct` writes a time, so that either finds the other."""
    if isinstance(level, pd.Timestamp):
        return str(level if level.tz is None else level.tz_convert(None))
    return level


def _as_typed(number: float) -> float:
    """Return a whole number as an int, and a float32 such as 0.1 as the float64 of that name."""
    if number.is_integer():
        return int(number) if abs(number) < 2**53 else number
    return float(str(np.float32(number))) if float(np.float32(number)) == number else number


def continuous_scale(predictor: Predictor) -> Scale:
    """Return the scale of a number or a time."""
    if predictor.kind == "time":
        return TimeScale.of(predictor)
    return NumberScale(predictor.name, attrs=predictor.attrs)
