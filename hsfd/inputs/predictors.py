"""Reading ``X``: its forms as named columns, and each column as numbers, times or labels."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import BoolArray, IntArray
from hsfd.inputs.labels import as_dims, identical, index_of
from hsfd.inputs.times import SEVERAL_ZONES, as_times, is_cftime, mixed_zones, zone_name
from hsfd.inputs.validity import Storage, decode, storage_of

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


@dataclass(frozen=True, eq=False)
class Margin:
    """One axis along which the entry `name` of ``X``, with `data`, varies from sample to sample."""

    name: str
    data: Any
    size: int
    dim: Hashable | None = None  # the name of the dimension or index, if it has one
    index: pd.Index | None = None  # the labels of its rows, if it has any

    @property
    def counts_rows(self) -> bool:
        """Whether its index is the 0, 1, 2, ... that pandas supplies by default."""
        index = self.index
        return isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1

    def is_like(self, other: Margin) -> bool:
        """Whether it has the same rows, as the columns of a table do, and so matches alike."""
        if (self.dim, self.size, type(self.index)) != (other.dim, other.size, type(other.index)):
            return False
        return self.index is None or other.index is None or identical(self.index, other.index)


@dataclass(frozen=True, eq=False)
class Column:
    """One entry of ``X``, not yet read."""

    name: str
    data: Any  # as given; always a DataArray for curves, or with several margins
    margins: tuple[Margin, ...]  # none for a scalar or a single curve
    functional: bool = False  # whether each row is a curve or field
    by_cell: bool = False  # whether it has dimensions of the domain too, which are no margins


def split_columns(
    X: Any,
    *,
    sample_dims: Collection[Hashable],
    names: Collection[str] | None,
    functional: Collection[str],
    domain: Collection[Hashable] = (),
) -> list[Column]:
    """The columns of `X` that are in `names`, or all of them, in the order of `X`.

    `sample_dims` are the dimensions that may hold the samples, for columns that have several.
    A column with any dimension of the `domain` is by cell.
    """
    columns: dict[str, Any] = {}
    for key, column in _entries(X, sample_dims, names, functional):
        name = str(key)
        if names is not None and name not in names:
            continue
        if name in columns:
            raise ValueError(f"X has two predictors named {name!r}. Rename or drop one of them.")
        columns[name] = column
    if absent := [name for name in names or () if name not in columns]:
        offered = [str(key) for key, _ in _entries(X, sample_dims, None, functional)]
        raise ValueError(f"X lacks the predictor {absent[0]!r}; it has {offered}. Add it to X.")
    if not columns:
        raise ValueError("X has no predictors. Give at least one, as in {'temperature': values}.")
    return [
        _curves(name, column, sample_dims)
        if name in functional
        else as_field(name, column, domain) or as_column(name, column, sample_dims)
        for name, column in columns.items()
    ]


def as_field(name: str, array: Any, domain: Collection[Hashable]) -> Column | None:
    """Describe an array that has dimensions of the `domain`, or return None for anything else."""
    if not isinstance(array, xr.DataArray) or set(array.dims).isdisjoint(domain):
        return None
    margins = _margins(name, array, [dim for dim in array.dims if dim not in domain])
    return Column(name, array, margins, by_cell=True)


def as_column(name: str, column: Any, sample_dims: Collection[Hashable]) -> Column:
    """Describe a scalar, a column, or an array over several sample dimensions."""
    levels = column.index.names if isinstance(column, pd.Series) else []
    if len(levels) > 1 and set(levels) <= set(sample_dims):
        if not column.index.is_unique:
            raise ValueError(f"{name!r} has several rows for one sample. Keep one of each.")
        column = column.to_xarray()
    if isinstance(column, xr.DataArray):
        return Column(name, column, _margins(name, column, column.dims))
    if isinstance(column, pd.Series):
        index = column.index
        return Column(name, column, (Margin(name, column, len(index), index.name, index),))
    try:
        shape = np.shape(column)
    except ValueError as error:
        raise ValueError(f"{name!r} is ragged. Give one value per sample.") from error
    return Column(name, column, tuple(Margin(name, column, size) for size in shape))


def _margins(name: str, array: xr.DataArray, dims: Sequence[Hashable]) -> tuple[Margin, ...]:
    return tuple(Margin(name, array, array.sizes[dim], dim, index_of(array, dim)) for dim in dims)


def _entries(
    X: Any,
    sample_dims: Collection[Hashable],
    names: Collection[str] | None,
    functional: Collection[str],
) -> list[tuple[Hashable, Any]]:
    if isinstance(X, xr.Dataset):
        # A coordinate is a predictor only when it is asked for by name.
        asked = [key for key in names or () if key in X.coords]
        return [(key, X[key]) for key in (*X.data_vars, *asked)]
    if isinstance(X, pd.DataFrame | Mapping) or _is_one_row(X, names):
        return list(X.items())
    if isinstance(X, xr.DataArray) and X.ndim == 2:
        is_one = str(X.name) in {*functional, *(names or ())} or set(X.dims) <= set(sample_dims)
        if not is_one:
            return _table_columns(X, sample_dims)
    if isinstance(X, xr.DataArray | pd.Series):
        if X.name is None:
            raise ValueError("X has no name. Name the predictor, as in {'temperature': X}.")
        return [(X.name, X)]
    raise TypeError(
        "X must be a Dataset, a DataFrame, a mapping of names to 1-D arrays, a named Series or "
        f"a DataArray, not {type(X).__name__}. Name the predictors, as in {{'temperature': x}}."
    )


def _is_one_row(X: Any, names: Collection[str] | None) -> bool:
    """Whether `X` is a Series indexed by the predictors, as ``frame.iloc[0]`` is."""
    if not isinstance(X, pd.Series) or not names or str(X.name) in names:
        return False
    return X.index.inferred_type == "string" and set(names) <= set(X.index)


def _table_columns(
    table: xr.DataArray, sample_dims: Collection[Hashable]
) -> list[tuple[Hashable, Any]]:
    """The columns of a (sample, predictor) array, in either order of dimensions."""

    def holds_samples(dim: Hashable) -> tuple[bool, bool]:
        labels = index_of(table, dim)
        return dim in sample_dims, labels is None or labels.inferred_type != "string"

    rows, across = sorted(table.dims, key=holds_samples, reverse=True)
    labels = index_of(table, across)
    names = [f"x{j}" for j in range(table.sizes[across])] if labels is None else list(labels)
    table = table.copy(data=decode(table.data, table.attrs))
    # The table's attributes cannot describe each of its columns.
    table = table.transpose(rows, across).compute().drop_attrs(deep=False)
    return [(name, table.isel({across: j}, drop=True)) for j, name in enumerate(names)]


def has_own_dims(X: Any, name: Hashable, dim: Hashable | None) -> bool:
    """Whether a column of `X` varies over more than the sample dimensions `dim`, or than one."""
    named: Any = X if isinstance(X, Mapping) else {getattr(X, "name", None): X}
    column = named.get(name)
    if isinstance(column, xr.DataArray) and dim is not None:
        return column.ndim > 1 and not set(column.dims) <= set(as_dims(dim))
    return np.ndim(column) > len(as_dims(dim))


def _curves(name: str, curves: Any, sample_dims: Collection[Hashable]) -> Column:
    """Describe a functional predictor, whose rows run along sample dimensions or its first."""
    if not isinstance(curves, xr.DataArray):
        raise TypeError(
            f"The functional predictor {name!r} must be a DataArray, not {type(curves).__name__}. "
            "Label it, as in xr.DataArray(values, dims=('time', 'hour'))."
        )
    shared = [dim for dim in curves.dims if dim in sample_dims]
    dims = shared or (curves.dims[:1] if curves.ndim > 1 else ())
    return Column(name, curves, _margins(name, curves, dims), functional=True)
