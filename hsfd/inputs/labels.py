"""The labels of an array: reading them, finding each sample's row by them, and quoting them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs import times
from hsfd.inputs.attributes import lasting_attrs
from hsfd.inputs.predictors import Predictor, read_predictor

Align: TypeAlias = Literal["exact", "day", "month", "year"]

ALIGNMENTS: tuple[str, ...] = get_args(Align)

_NO_ROW, _SEVERAL_ROWS = -1, -2

_BY_POSITION = "pass its values alone (.to_numpy()) to match by position"

_WINTER = (
    " Under align='year' a winter mean stamped in December goes with the year in which that winter "
    "began. To pair it with the next, move its stamps forward by a month first."
)


def index_of(da: xr.DataArray | xr.Coordinates, name: Hashable) -> pd.Index | None:
    """The labels in a 1-D coordinate, or None if there is no such coordinate."""
    variable = (da.coords if isinstance(da, xr.DataArray) else da).variables.get(name)
    if variable is None or variable.ndim != 1:
        return None
    if variable.dtype.kind == "T":  # pandas cannot index NumPy's StringDType
        return pd.Index(variable.values.astype(object), name=name)
    return variable.to_index()


def coords_along(da: xr.DataArray, dims: Collection[Hashable]) -> xr.Coordinates:
    """The coordinates that lie along `dims` and no others, free of their file and its types."""
    variables, indexes = {}, {}
    for name, source in da.coords.variables.items():
        if not source.dims or not set(source.dims) <= set(dims):
            continue
        index, is_text = da.xindexes.get(name), source.dtype.kind == "T"
        if isinstance(index, xr.indexes.PandasIndex) and not is_text:
            variable, indexes[name] = source.copy(deep=False), index
        elif index is not None or is_text:
            values = source.values.astype(object if is_text else source.dtype)
            variable = xr.Variable(source.dims, values)
        else:
            variable = source.copy(deep=False)
        variable.attrs, variable.encoding = lasting_attrs(source.attrs), {}
        variables[name] = variable
    coords = xr.Coordinates(variables, indexes)
    unindexed = {dim: variables[dim] for dim in dims if dim in variables.keys() - indexes}
    return coords.assign(unindexed) if unindexed else coords


def labels_of(array: xr.DataArray) -> dict[Hashable, pd.Index]:
    """Give the labels of each dimension that has any, whatever kind of index holds them."""
    indexes = {dim: index_of(array, dim) for dim in array.dims}
    return {dim: index for dim, index in indexes.items() if index is not None}


def match_labels(samples: pd.Index, labels: pd.Index, *, align: str, name: str) -> IntArray | None:
    """The position in `labels` of each sample, or None if the two are identical.

    Raises
    ------
    ValueError
        If a sample has no row, or several, in the predictor called `name`, or if the times of
        only one side have a zone.
    """
    if identical(samples, labels):
        return None
    for wanted, offered in _paired_levels(samples, labels):
        _check_zones(wanted, offered, align, name)
    rows = _find_rows(samples, labels, align)
    if (rows < 0).any():
        raise ValueError(_explain(samples, labels, rows, align, name))
    return rows


def covers(labels: pd.Index, samples: pd.Index, align: str) -> bool:
    """Whether every sample has exactly one row in `labels`."""
    return identical(samples, labels) or bool((_find_rows(samples, labels, align) >= 0).all())


def counts_cover(count: int, samples: pd.Index | None) -> bool:
    """Whether the samples' labels are all integers from 0 to below `count`."""
    if samples is None or samples.inferred_type != "integer" or samples.hasnans:
        return False
    return bool(((samples >= 0) & (samples < count)).all())


def holds_times(labels: pd.Index) -> bool:
    """Whether the labels are dates of any kind."""
    return _as_times(labels[:1]) is not None


def is_finer_than(labels: pd.Index, align: str) -> bool:
    """Whether several of the labels fall in one day, month or year."""
    stamps = None if align == "exact" else _as_times(labels)
    return stamps is not None and not _time_keys(stamps, align, stamps.timezone).is_unique


def quote(label: object) -> str:
    """Write a label as a user would type it."""
    return repr(str(label)) if isinstance(label, str) else str(label)


def describe_label(labels: pd.Index, position: int) -> str:
    """One label, as a message shows it."""
    label = labels[position]
    if isinstance(label, tuple):
        return f"({', '.join(map(str, label))})"
    return quote(label).removesuffix(" 00:00:00")


def name_position(position: Mapping[Hashable, int], indexes: Mapping[Hashable, pd.Index]) -> str:
    """Name a position by its labels, such as ``lat=10.0, fuel='solar'``."""
    return ", ".join(
        f"{dim}={quote(indexes[dim][i]) if dim in indexes else i}" for dim, i in position.items()
    )


def identical(samples: pd.Index, labels: pd.Index) -> bool:
    """Whether two indexes hold the same labels in the same order."""
    if samples.is_(labels):
        return True
    # pandas would parse strings as dates, and cftime refuses to compare across calendars.
    return (
        len(samples) == len(labels)
        and samples.dtype == labels.dtype
        and samples.nlevels == labels.nlevels
        and (samples.nlevels == 1 or samples.names == labels.names)
        and (samples.dtype != object or _calendar(samples) == _calendar(labels))
        and samples.equals(labels)
    )


def _check_zones(samples: pd.Index, labels: pd.Index, align: str, name: str) -> None:
    sides = {"The times of the samples": samples, f"The times of {name!r}": labels}
    zones = {}
    for side, index in sides.items():
        # A date or a period is no instant: it is the same on every clock.
        is_span = align != "exact" and index.inferred_type in ("date", "period")
        if not is_span and (stamps := _as_times(index[:1])) is not None:
            zones[side] = stamps.timezone
    if len(set(map(bool, zones.values()))) > 1:
        naive, zoned = sorted(zones, key=lambda side: bool(zones[side]))
        raise times.mixed_zones(zoned, naive.replace("The", "the", 1), zones[zoned])


def _paired_levels(samples: pd.Index, labels: pd.Index) -> list[tuple[pd.Index, pd.Index]]:
    """The levels of two indexes, which pair up by name if they can, else in order."""
    if samples.nlevels != labels.nlevels:
        return []
    by_name = None not in samples.names and set(samples.names) == set(labels.names)
    return [
        (
            samples.get_level_values(level),
            labels.get_level_values(list(labels.names).index(name) if by_name else level),
        )
        for level, name in enumerate(samples.names)
    ]


def _calendar(labels: pd.Index) -> str:
    return times.calendar_of(labels[:1].to_numpy())


def _find_rows(samples: pd.Index, labels: pd.Index, align: str) -> IntArray:
    """Each sample's position in `labels`, or _NO_ROW or _SEVERAL_ROWS."""
    keys = _comparable_keys(samples, labels, align)
    if keys is None or labels.empty:
        return np.full(len(samples), _NO_ROW)
    wanted, offered = keys
    if wanted.equals(offered) and (align == "exact" or offered.is_unique):
        return np.arange(len(samples))
    if offered.is_unique:
        return offered.get_indexer(wanted)
    first = np.flatnonzero(~offered.duplicated())
    answers = np.where(offered.duplicated(keep=False)[first], _SEVERAL_ROWS, first)
    rows = np.append(answers, _NO_ROW)[offered[first].get_indexer(wanted)]
    if align != "exact" and (rows == _SEVERAL_ROWS).any():
        # Within the periods that hold samples the two indexes may be the same, as when a daily
        # predictor stands beside a monthly one and the samples are some of its years.
        exact = _find_rows(samples, labels, "exact")
        if (exact >= 0).all() and len(pd.unique(exact)) == offered.isin(wanted).sum():
            return exact
    return rows


def _comparable_keys(
    samples: pd.Index, labels: pd.Index, align: str
) -> tuple[pd.Index, pd.Index] | None:
    """Both indexes in a form in which equal means matched; None if nothing could match."""
    if samples.nlevels != labels.nlevels:
        return None
    if samples.nlevels > 1:
        return _level_keys(samples, labels, align)
    sample_times, label_times = _as_times(samples), _as_times(labels)
    if sample_times is None and label_times is None:
        dtypes = samples.dtype, labels.dtype
        if np.dtype("float32") in dtypes and all(dtype.kind == "f" for dtype in dtypes):
            return samples.astype(np.float32), labels.astype(np.float32)
        return samples, labels
    if sample_times is None or label_times is None:
        wanted, offered = _years(samples, sample_times), _years(labels, label_times)
        return None if align != "year" or wanted is None or offered is None else (wanted, offered)
    if align == "exact" and not times.same_day_count(_calendar(samples), _calendar(labels)):
        return None
    # The predictor's clock says where its days begin. Dates are on that clock already.
    sample_zone = sample_times.timezone and (label_times.timezone or sample_times.timezone)
    return (
        _time_keys(sample_times, align, sample_zone),
        _time_keys(label_times, align, label_times.timezone),
    )


def _level_keys(
    samples: pd.Index, labels: pd.Index, align: str
) -> tuple[pd.Index, pd.Index] | None:
    """The `_comparable_keys` of two MultiIndexes, level by level."""
    wanted, offered = [], []
    for pair in _paired_levels(samples, labels):
        keys = _comparable_keys(*pair, align)
        if keys is None:
            return None
        wanted.append(keys[0])
        offered.append(keys[1])
    return pd.MultiIndex.from_arrays(wanted), pd.MultiIndex.from_arrays(offered)


def _as_times(labels: pd.Index) -> Predictor | None:
    """The labels as times, or None if they are something else."""
    dates = ("datetime64", "datetime", "date", "period")
    if labels.nlevels == 1 and (
        labels.inferred_type in dates or times.is_time(labels[:1].to_numpy())
    ):
        return read_predictor(str(labels.name), labels)
    return None


def _time_keys(stamps: Predictor, align: str, zone: str | None) -> pd.Index:
    """One integer per instant, or per day, month or year on the clock of `zone`."""
    keys = np.full(stamps.values.shape, np.iinfo(np.int64).min)
    present = stamps.values[~stamps.missing]
    if align == "exact":
        days, clock = times.day_and_clock(present)
        keys[~stamps.missing] = days * times.MICROSECONDS_PER_DAY + clock
    else:
        year, month, day = times.date_parts(times.local_clock(present, zone))
        keys[~stamps.missing] = (
            year * 10_000 + month * 100 * (align != "year") + day * (align == "day")
        )
    return pd.Index(keys)


def _years(labels: pd.Index, stamps: Predictor | None) -> pd.Index | None:
    """The years of times; integer labels are taken for years, as `groupby` leaves them."""
    if stamps is not None:
        return _time_keys(stamps, "year", stamps.timezone) // 10_000
    return labels if labels.dtype.kind in "iu" else None


def _explain(samples: pd.Index, labels: pd.Index, rows: IntArray, align: str, name: str) -> str:
    """Say which sample failed first, and what would match it."""
    first = int(np.argmax(rows < 0))
    sample = describe_label(samples, first)
    count = f"{np.count_nonzero(rows == rows[first])} of {len(samples)} samples"
    several = rows[first] == _SEVERAL_ROWS
    problem = f"{name!r} has {'several rows' if several else 'no row'} for the sample {sample}"
    problem += f" ({count})." if align == "exact" else f" at align={align!r} ({count})."
    for other in ALIGNMENTS:
        if other != align and _would_help(samples, labels, other, several=several):
            advice = f"{problem} Pass align={other!r}, under which every sample has one row."
            return advice + _WINTER * (other == "year")
    if several:
        unit = "label" if align == "exact" else align
        return f"{problem} Reduce it to one row per {unit}, by averaging or dropping duplicates."
    if labels.empty:
        return f"{problem} It is empty; give it a row for each sample."
    problem += f" Its labels run from {describe_label(labels, 0)} to {describe_label(labels, -1)}."
    if holds_times(samples) and labels.inferred_type == "string":
        return f"{problem} They are strings, not times: convert them with pd.to_datetime."
    if holds_times(labels) and samples.inferred_type == "string":
        return f"{problem} The samples are strings, not times: convert them with pd.to_datetime."
    if samples.nlevels != labels.nlevels or holds_times(samples) != holds_times(labels):
        return f"{problem} Label it like the samples, or {_BY_POSITION}."
    if not times.same_day_count(_calendar(samples), _calendar(labels)):
        problem += f" Its calendar is {_calendar(labels)}, the samples' {_calendar(samples)}."
    if align == "exact" and holds_times(samples):
        problem += " To match times by period, pass align='day', 'month' or 'year'."
    return f"{problem} Select the samples that it covers, extend it, or {_BY_POSITION}."


def _would_help(samples: pd.Index, labels: pd.Index, align: str, *, several: bool) -> bool:
    """Whether another `align` matches all samples without hiding that rows are absent."""
    if align == "exact" and several:
        return False  # it would take each period's first instant for the whole period
    return covers(labels, samples, align)
