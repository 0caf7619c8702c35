"""Reading one column of ``X`` as numbers, times or labels."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import BoolArray, IntArray
from hsfd.inputs.storage import Storage, decode, storage_of
from hsfd.inputs.times import SEVERAL_ZONES, as_times, is_cftime, mixed_zones, zone_name

_KEPT_ATTRS = ("units", "long_name")

_UTC_OFFSET = re.compile(r"\d[T ]\d[\d:.]* ?(Z|[+-]\d[\d:]*)\s*$")


@dataclass(frozen=True, eq=False)
class Predictor:
    """One predictor, in memory and in a plain NumPy dtype.

    Its `values` ``(n,)`` are float64 for numbers, durations in days included; naive datetime64 or
    cftime objects for times; and bool or objects for labels, which booleans, strings and
    categoricals are. A curve is reduced to a row of numbers.
    """

    name: str
    values: np.ndarray
    missing: BoolArray  # where the input was NaN, NaT, None, pd.NA or masked
    kind: Literal["number", "time", "label", "curve"]
    levels: tuple[Any, ...] | None = None  # the categories of a pandas categorical, in order
    attrs: Mapping[str, str] = field(default_factory=dict)  # any units and long_name
    timezone: str | None = None  # if there is one, the values are UTC instants
    resolution: str | None = None  # the day, month or year by which it was matched, if any
    storage: Storage = field(default_factory=Storage)

    @cached_property
    def factorized(self) -> tuple[IntArray, np.ndarray]:
        """Which of the distinct values each present row has, and those values."""
        return pd.factorize(self.values[~self.missing] if self.missing.any() else self.values)

    def take(self, rows: IntArray | BoolArray | slice) -> Predictor:
        """The same predictor at some of its rows."""
        return replace(self, values=self.values[rows], missing=self.missing[rows])


def read_predictor(name: str, column: Any) -> Predictor:
    """Read a 1-D array, list, Series, Index or DataArray; a scalar gives one row.

    Examples
    --------
    >>> load = read_predictor("load", pd.array([3, None], dtype="Int64"))
    >>> load.kind, load.values, load.missing
    ('number', array([ 3., nan]), array([False,  True]))
    """
    source = getattr(column, "attrs", {})
    predictor = _read(name, decode(_unwrap(column), source))
    attrs = {key: str(source[key]) for key in _KEPT_ATTRS if key in source}
    return replace(predictor, attrs=attrs | dict(predictor.attrs), storage=storage_of(column))


def parse_dates(predictor: Predictor, calendar: str) -> Predictor:
    """Read a predictor of ISO strings as dates of `calendar`; any other is returned as it is."""
    if predictor.kind != "label":
        return predictor
    text = predictor.values[~predictor.missing]
    if pd.api.types.infer_dtype(text) != "string":
        return predictor
    try:
        stamps = as_times(text, calendar)
    except ValueError as error:
        raise ValueError(
            f"{predictor.name!r} needs times, but its strings, such as {text[0]!r}, are not all "
            f"dates of the {calendar} calendar. Write them like '2001-06-30' or '2001-06-30T12:00'."
        ) from error
    zoned = _all_zoned(predictor.name, [bool(_UTC_OFFSET.search(item)) for item in text])
    if zoned and stamps.dtype.kind != "M":
        raise ValueError(
            f"{predictor.name!r} has dates with a time zone, such as {text[0]!r}, but these dates "
            f"of the {calendar} calendar can have none. Leave out the offset."
        )
    zone = pd.Timestamp(str(text[0])).tz if zoned else None
    dates = _read_present(predictor.name, stamps, predictor.missing)
    return replace(dates, timezone=None if zone is None else zone_name(zone))


def _all_zoned(name: str, zoned: Sequence[bool]) -> bool:
    if any(zoned) and not all(zoned):
        raise mixed_zones(f"Some times of {name!r}", "others", None)
    return any(zoned)


def _unwrap(column: Any) -> np.ndarray | pd.Index:
    """The values as a flat ndarray, or as an Index where they have a pandas dtype."""
    if isinstance(column, list | tuple):
        # NumPy would turn the NaN in ["a", nan] into the string "nan".
        return np.array(column, dtype=object)
    column = column.variable if isinstance(column, xr.DataArray) else column
    if isinstance(column, xr.IndexVariable) and column.dtype == object:
        column = column.to_index()  # a level of a MultiIndex hides its zone behind that dtype
    if isinstance(getattr(column, "dtype", None), pd.api.extensions.ExtensionDtype):
        if isinstance(column, xr.Variable):
            column = column.to_index() if column.ndim else [column.values.item()]
        return pd.Index(column, copy=False)
    is_labelled = isinstance(column, pd.Series | xr.Variable)  # NumPy is slow to see through those
    return np.asanyarray(column.values if is_labelled else column).ravel()


def _read(name: str, values: np.ndarray | pd.Index) -> Predictor:
    if isinstance(values, pd.Index):
        return _read_pandas(name, values)
    if isinstance(values, np.ma.MaskedArray):
        return _read_present(name, values.compressed(), np.ma.getmaskarray(values))
    match values.dtype.kind:
        case "i" | "u":
            return _read_integers(name, values)
        case "f":
            numbers = values.astype(np.float64)
            return Predictor(name, numbers, np.isnan(numbers), "number")
        case "m":
            days = values / np.timedelta64(1, "D")
            return Predictor(name, days, np.isnan(days), "number", attrs={"units": "days"})
        case "M":
            return Predictor(name, values.copy(), np.isnat(values), "time")
        case "b" | "U":
            labels = values.astype(bool if values.dtype == bool else object)
            return Predictor(name, labels, np.zeros(values.shape, bool), "label")
        case "S":
            return _read(name, np.char.decode(values, "utf-8", "replace"))
        case "O" | "T":
            objects = values.astype(object)
            if pd.api.types.infer_dtype(objects, skipna=False) == "string":
                return Predictor(name, objects, np.zeros(values.shape, bool), "label")
            if (missing := pd.isna(objects)).any():
                return _read_present(name, objects[~missing], missing)
            return _read_objects(name, objects)
    raise TypeError(
        f"{name!r} has dtype {values.dtype}. Give real numbers, times, booleans or strings."
    )


def _read_integers(name: str, integers: np.ndarray) -> Predictor:
    """Read integers as floats, unless that merges some, as it can 64-bit identifiers."""
    numbers = integers.astype(np.float64)
    inexact = np.abs(numbers) >= 2**53
    if inexact.any() and len(pd.unique(numbers[inexact])) < len(np.unique(integers[inexact])):
        raise ValueError(
            f"{name!r} has integers that are too large to tell apart as floats. Subtract an "
            "offset, or convert them with .astype(str) if they are identifiers."
        )
    return _read(name, numbers)


def _read_present(name: str, present: np.ndarray, missing: BoolArray) -> Predictor:
    """Read the values that are not missing, and put them back among the gaps."""
    part = _read(name, present)
    blank = {"f": np.nan, "M": "NaT", "b": False, "O": None}[part.values.dtype.kind]
    values = np.full(missing.shape, blank, dtype=part.values.dtype)
    values[~missing] = part.values
    gaps = missing.copy()
    gaps[~missing] = part.missing
    return replace(part, values=values, missing=gaps)


def _read_pandas(name: str, column: pd.Index) -> Predictor:
    if isinstance(column, pd.CategoricalIndex):
        categories = column.categories
        if isinstance(categories, pd.IntervalIndex | pd.PeriodIndex):
            categories = categories.astype(str)  # neither can be written to netCDF
        # The code of a missing value is -1, which picks the None at the end.
        choices = np.append(categories.to_numpy(dtype=object), np.array([None]))
        codes = np.asarray(column.codes)
        return Predictor(name, choices[codes], codes < 0, "label", levels=tuple(categories))
    if isinstance(column, pd.IntervalIndex):
        return _read_pandas(name, pd.CategoricalIndex(column))
    if isinstance(column, pd.PeriodIndex):
        return _read(name, column.to_timestamp().to_numpy())
    if isinstance(column, pd.DatetimeIndex) and column.tz is not None:
        instants = _read(name, column.tz_convert(None).to_numpy())
        return replace(instants, timezone=zone_name(column.tz))
    if isinstance(column.dtype, pd.StringDtype):
        return _read(name, np.asarray(column))
    missing = np.asarray(column.isna())
    return _read_present(name, column[~missing].to_numpy(), missing)


def _read_objects(name: str, objects: np.ndarray) -> Predictor:
    """Read Python objects, none of them missing, by what they turn out to be."""
    match pd.api.types.infer_dtype(objects):
        case "bytes":
            return _read(name, objects.astype(bytes))
        case "boolean":
            return _read(name, objects.astype(bool))
        case "integer":
            return _read_integers(name, objects)
        case "floating" | "mixed-integer-float" | "decimal" | "empty":
            return _read(name, objects.astype(np.float64))
        case "timedelta" | "timedelta64":
            return _read(name, pd.to_timedelta(objects).to_numpy())
        case "period" | "interval":
            return _read(name, pd.Index(objects.tolist()))
        case "date" | "datetime" | "datetime64":
            zones: list[dt.tzinfo | None] = [getattr(item, "tzinfo", None) for item in objects]
            zone = zones[0] if _all_zoned(name, [z is not None for z in zones]) else None
            dates = _read(name, pd.to_datetime(objects, utc=True).tz_convert(zone))
            several = len(set(map(str, zones))) > 1
            return replace(dates, timezone=SEVERAL_ZONES) if several else dates
    types = set(map(type, objects))
    if len(types) == 1 and is_cftime(objects[0]):
        return Predictor(name, objects, np.zeros(objects.shape, bool), "time")
    if types == {xr.DataArray}:  # such as [da.time[0], da.time[-1]]
        return _read(name, np.array([item.values for item in objects]))
    found = " and ".join(sorted(kind.__name__ for kind in types))
    raise TypeError(
        f"{name!r} holds values of type {found}. Convert it to one of numbers, times or strings, "
        "for example with pd.to_numeric(..., errors='coerce') or .astype(str)."
    )
