"""Aligning the columns of ``X`` with the samples: by label, by period of time or by position."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs import times
from hsfd.inputs.columns import (
    Column,
    as_column,
    check_dim,
    dim_named_by,
    find_sample_dim,
    split_columns,
)
from hsfd.inputs.faults import MESSAGES, storage_faults
from hsfd.inputs.labels import (
    ALIGNMENTS,
    coords_along,
    counts_cover,
    describe_label,
    index_of,
    is_finer_than,
    match_labels,
)
from hsfd.inputs.predictors import Predictor, read_predictor

Stamps: TypeAlias = Literal["start", "end"]

_MOMENT = dt.timedelta(seconds=1)


@dataclass(frozen=True)
class Alignment:
    """How times are matched.

    Attributes
    ----------
    period, stamps
        The options ``align`` and ``stamps`` of ``fit``.
    scope
        The time axes that ``stamps="end"`` holds for. An axis is *ambiguous* if it has bounds and
        all its stamps lie on the edge between two periods, as 1 February does for monthly means.
    """

    period: str = "exact"
    stamps: str | None = None
    scope: Literal["ambiguous", "bounded", "none"] = "ambiguous"

    def __post_init__(self) -> None:
        """Refuse unknown options."""
        if self.period not in ALIGNMENTS:
            raise ValueError(f"align must be one of {ALIGNMENTS}, not {self.period!r}.")
        _checked_stamps(self.stamps)

    @classmethod
    def of(cls, align: Alignment | str) -> Alignment:
        """Accept a bare period, such as ``"month"``, in place of an alignment."""
        return align if isinstance(align, cls) else cls(str(align))

    def among(self, arrays: Iterable[Any]) -> Alignment:
        """Set the scope for these inputs.

        If none has an ambiguous axis, ``stamps="end"`` must be meant for axes with finer steps than
        the period, such as hourly means matched by day. It then holds for all that have bounds.
        """
        if self.stamps != "end" or self.period == "exact":
            return self
        found = (da.coords.values() for da in arrays if isinstance(da, xr.DataArray))
        axes = [axis for coords in found for axis in coords if _is_time_axis(axis)]
        if any(map(self._is_ambiguous, axes)):
            return replace(self, scope="ambiguous")
        described = any(_has_bounds(axis) or "stamps" in axis.attrs for axis in axes)
        return replace(self, scope="bounded" if described else "none")

    def ends(self, axis: Any) -> bool:
        """Whether each stamp of an axis closes its interval, so that it may lie in the next period.

        Raises
        ------
        ValueError
            If that matters to every stamp, and nothing tells.
        """
        if self.period == "exact" or not _is_time_axis(axis):
            return False
        stamps = stated_stamps(axis, self.stamps)
        if "stamps" in axis.attrs or (self.scope == "bounded" and _has_bounds(axis)):
            return stamps == "end"
        if not self._is_ambiguous(axis):
            return False
        if stamps is None:
            raise ValueError(
                f"{axis.name!r} has bounds, and all its stamps lie on the edge between two "
                f"{self.period}s, so each may stand for either. Compare them with the bounds, and "
                "fit with stamps='start' or stamps='end'; or say so for this axis alone, as in "
                f"da[{axis.name!r}].attrs['stamps'] = 'end'."
            )
        return stamps == "end"

    def labels(self, coords: xr.Coordinates, name: Hashable) -> pd.Index | None:
        """The labels in a 1-D coordinate, with each time inside the period that it stands for."""
        index = index_of(coords, name)
        if index is None or self.period == "exact":
            return index
        if isinstance(index, pd.MultiIndex):
            for place, level in enumerate(index.names):
                if self.ends(coords.get(level)):
                    index = index.set_levels(_earlier(index.levels[place]), level=place)
            return index
        return _earlier(index) if self.ends(coords[name]) else index

    def values(self, column: Any) -> Any:
        """A column's values, with each time inside the period that it stands for."""
        if not self.ends(column):
            return column
        return xr.DataArray(_earlier(_stamps(column)), attrs=column.attrs)

    def _is_ambiguous(self, axis: xr.DataArray) -> bool:
        if not _has_bounds(axis):
            return False
        stamps = read_predictor(str(axis.name), axis)
        clock = times.local_clock(stamps.values[~stamps.missing], stamps.timezone)
        if not clock.size or times.day_and_clock(clock)[1].any():
            return False
        return bool((times.own_days(clock) == times.period_spans(clock, self.period)[0]).all())


@dataclass(frozen=True, eq=False)
class Samples:
    """The predictors of `size` samples along `dim`.

    Attributes
    ----------
    coords
        The coordinates along `dim`, for labelling results.
    predictors
        The columns of ``X`` that have one value per sample, in its order.
    curves
        The functional columns, each with dimensions ``(dim, *its own)``.
    alignment
        How they were matched, and how anything else should be.
    """

    dim: Hashable
    size: int
    coords: xr.Coordinates
    predictors: dict[str, Predictor]
    curves: dict[str, xr.DataArray]
    alignment: Alignment = field(default_factory=Alignment)


def match_samples(
    da: xr.DataArray,
    X: Any,
    *,
    dim: Hashable | None = None,
    align: Alignment | str = "exact",
    names: Collection[str] | None = None,
    functional: Collection[str] = (),
) -> Samples:
    """Match each column of `X` to the samples of `da`.

    Parameters
    ----------
    da
        The response. Its values are not read.
    X
        A Dataset, a DataFrame, a mapping, a named 1-D DataArray or Series, or a 2-D DataArray.
    dim
        The sample dimension, by default the one that `X` points to.
    align
        ``"exact"``, or the resolution at which times match: ``"day"``, ``"month"``, ``"year"``.
    names
        The columns needed, which may be scalars. By default all, and none may be a scalar.
    functional
        The columns whose rows are curves or fields.

    Examples
    --------
    >>> da = xr.DataArray([1.0, 2.0], coords={"site": ["b", "a"]})
    >>> height = pd.Series({"a": 10, "b": 20, "c": 30}, name="height")
    >>> match_samples(da, height).predictors["height"].values
    array([20., 10.])
    """
    align = Alignment.of(align)
    if dim is not None:
        check_dim(da, dim)
    sample_dims = da.dims if dim is None else (dim,)
    columns = split_columns(X, sample_dims=sample_dims, names=names, functional=functional)
    for column in columns:
        if column.size is None and names is None:
            raise ValueError(
                f"{column.name!r} is a single value, not one per sample. Drop it from X."
            )
    if dim is None:
        dim = find_sample_dim(da, columns, align.period)
        if functional:  # curves may share other dimensions with the response too
            columns = split_columns(X, sample_dims=(dim,), names=names, functional=functional)
    for column in columns:
        _check_lies_along(da, column, dim)
    align = align.among([da, *(column.data for column in columns)])
    columns = [_placed(column, align) for column in columns]
    rows = _Rows.of(da, dim, align)
    return _assemble(columns, rows if dim in rows.coords else _labelled_by_first(columns, rows))


def read_samples(
    X: Any,
    *,
    dim: Hashable,
    align: Alignment | str = "exact",
    names: Collection[str] | None = None,
    functional: Collection[str] = (),
) -> Samples:
    """Read `X` on its own, as `predict` does.

    One column sets the rows, the others are matched to it, and scalars are repeated. `dim` names
    the rows unless that column does. The other parameters are those of `match_samples`.

    Examples
    --------
    >>> samples = read_samples({"x": [1, 2], "day": "Mon"}, dim="time")
    >>> samples.dim, samples.size, samples.predictors["day"].values
    ('time', 2, array(['Mon', 'Mon'], dtype=object))
    """
    align = Alignment.of(align)
    columns = split_columns(X, sample_dims=(dim,), names=names, functional=functional)
    align = align.among(column.data for column in columns)
    columns = [_placed(column, align) for column in columns]
    leader = _leading_column(columns, dim, align.period)
    dim = dim if leader.dim is None else leader.dim
    size = 1 if leader.size is None else leader.size
    if isinstance(leader.data, xr.DataArray) and leader.size is not None:
        rows = replace(_Rows.of(leader.data, dim, align), leader=leader.name)
        return _assemble(columns, rows)
    if isinstance(leader.index, pd.MultiIndex):
        coords = xr.Coordinates.from_pandas_multiindex(leader.index, str(dim))
    elif leader.index is None or (leader.counts_rows and leader.dim is None):
        coords = xr.Coordinates()
    else:
        coords = xr.Coordinates({dim: (dim, leader.index)})
    index = leader.index if dim in coords else None
    return _assemble(columns, _Rows(dim, size, coords, index, align, leader.name))


def match_values(
    da: xr.DataArray, values: Any, *, dim: Hashable, align: Alignment | str, what: str
) -> Predictor:
    """Match weights or fold labels, called `what` in messages, to the samples of `da`."""
    if getattr(values, "ndim", 1) > 1:
        raise ValueError(
            f"{what} has dimensions {getattr(values, 'dims', values.shape)}. "
            f"Give one value per sample along {dim!r}."
        )
    column = as_column(what, values)
    if column.size is None:
        raise ValueError(f"{what} is a single value. Give one per sample along {dim!r}.")
    _check_lies_along(da, column, dim)
    align = Alignment.of(align)
    return _Rows.of(da, dim, align).read(_placed(column, align))


@dataclass(frozen=True, eq=False)
class _Rows:
    """The rows that columns are matched to: the samples, or else those of a leading column."""

    dim: Hashable
    size: int
    coords: xr.Coordinates
    index: pd.Index | None
    align: Alignment
    leader: str | None = None  # the column that the labels come from, if not the response

    @classmethod
    def of(cls, da: xr.DataArray, dim: Hashable, align: Alignment) -> _Rows:
        coords = coords_along(da, dim)
        for name, variable in coords.variables.items():
            if align.ends(da[name]):  # results lose the bounds, and must be read alike
                variable.attrs["stamps"] = "end"
        return cls(dim, da.sizes[dim], coords, align.labels(coords, dim), align)

    def labels_for(self, column: Column) -> pd.Index | None:
        """The samples' labels of the kind that the column has."""
        if column.dim != self.dim and column.dim in self.coords:
            # Such as a predictor on `time` for samples that are stacked (time, member) pairs.
            return self.align.labels(self.coords, column.dim)
        return self.index

    def locate(self, column: Column) -> IntArray | None:
        """The column's row for each sample; None if its rows are the samples already."""
        if column.size is None:
            return np.zeros(self.size, dtype=np.intp)
        index = self.labels_for(column)
        if index is not None and column.index is not None and _is_labelled(column, self):
            try:
                return match_labels(index, column.index, align=self.align.period, name=column.name)
            except ValueError as error:
                if self.leader is not None:
                    error.add_note(f"The samples here are the rows of {self.leader!r}.")
                if self.align.stamps == "end":
                    error.add_note(
                        "stamps='end' holds for axes with bounds. Any other that it should hold "
                        "for needs da.time.attrs['stamps'] = 'end'."
                    )
                raise
        if column.size != self.size:
            raise ValueError(
                f"{column.name!r} has length {column.size}, but there are {self.size} samples "
                f"along {self.dim!r}. Without labels on both they match by position: give one "
                "value per sample, or label both."
            )
        return None

    def read(self, column: Column) -> Predictor:
        """Read one value for each row, and refuse any that is infinite or unwritten."""
        predictor = read_predictor(column.name, self.align.values(column.data))
        if predictor.kind == "time" and self.align.period != "exact":
            predictor = replace(predictor, resolution=self.align.period)
        if (rows := self.locate(column)) is not None:
            predictor = predictor.take(rows)
        if (
            predictor.kind == "number"
            and (codes := storage_faults(predictor.values[:, None])).any()
        ):
            first = int(np.argmax(codes != 0))
            label = f"position {first}" if self.index is None else describe_label(self.index, first)
            place = f"{label} along {self.dim!r}"
            raise ValueError(MESSAGES[codes[first, 0]].format(name=repr(column.name), place=place))
        return predictor

    def read_curves(self, column: Column) -> xr.DataArray:
        """Give one curve for each row, labelled like the rows."""
        curves = column.data
        if column.size is None:
            curves = curves.drop_vars(self.dim, errors="ignore").expand_dims([self.dim])
        else:
            own = [name for name, coord in curves.coords.items() if column.dim in coord.dims]
            curves = curves.drop_vars(own)
            if column.dim != self.dim:
                curves = curves.drop_vars(self.dim, errors="ignore").rename({column.dim: self.dim})
        if (rows := self.locate(column)) is not None:
            curves = curves.isel({self.dim: rows})
        return curves.transpose(self.dim, ...).assign_coords(self.coords)


def _assemble(columns: Sequence[Column], rows: _Rows) -> Samples:
    predictors = {column.name: rows.read(column) for column in columns if not column.functional}
    curves = {column.name: rows.read_curves(column) for column in columns if column.functional}
    return Samples(rows.dim, rows.size, rows.coords, predictors, curves, rows.align)


def _labelled_by_first(columns: Sequence[Column], rows: _Rows) -> _Rows:
    """Give rows without labels those of the first column that has some.

    The response then goes by position, but its predictors must still agree with each other.
    """
    labelled = next((column for column in columns if _is_labelled(column, rows)), None)
    if labelled is None:
        return rows
    # An earlier column's row numbers are labels too, if the labelled column refers to them.
    numbered = counts_cover(rows.size, labelled.index)
    first = next(
        c for c in columns if c is labelled or (numbered and c.counts_rows and c.size == rows.size)
    )
    if first.dim in rows.coords or first.size != rows.size:
        return rows
    return replace(rows, index=first.index, leader=first.name)


def _placed(column: Column, align: Alignment) -> Column:
    """The column with each time label inside the period that it stands for."""
    if column.index is None or not isinstance(column.data, xr.DataArray):
        return column
    return replace(column, index=align.labels(column.data.coords, column.dim))


def _is_labelled(column: Column, rows: _Rows) -> bool:
    """Whether the column's index means more than its order.

    pandas also stores real identifiers 0, 1, 2, ... as a RangeIndex. One is taken for such if the
    samples' labels all lie in it, or if it is named after a numeric coordinate of theirs.
    """
    if not column.counts_rows:
        return column.index is not None
    coordinate = rows.coords.variables.get(column.dim)
    if coordinate is not None and coordinate.dtype.kind in "iuf":
        return True
    return counts_cover(column.size or 0, rows.labels_for(column))


def _check_lies_along(da: xr.DataArray, column: Column, dim: Hashable) -> None:
    if (other := dim_named_by(da, column)) not in (None, dim):
        raise ValueError(
            f"{column.name!r} lies along {other!r}, but the samples lie along {dim!r}. "
            f"Give one value per sample, or pass dim={other!r}."
        )


def _leading_column(columns: Sequence[Column], dim: Hashable, align: str) -> Column:
    """The column whose rows a prediction should have; the first among equals."""
    positional_sizes = {c.size for c in columns if c.index is None or c.counts_rows}

    def priority(column: Column) -> tuple[bool, ...]:
        labelled = column.index is not None and not column.counts_rows
        return (
            column.size is not None,
            labelled,
            column.index is not None and is_finer_than(column.index, align),
            column.size in positional_sizes,
            # A coordinate such as `da.time` is there to say which rows are wanted.
            isinstance(column.data, xr.DataArray) and column.data.name == column.dim,
            column.dim == dim,
            column.dim is not None,
        )

    return max(columns, key=priority)


def stated_stamps(axis: xr.DataArray, given: str | None) -> str | None:
    """Which end of their intervals the stamps mark: the axis's attribute, else as `given`."""
    return _checked_stamps(axis.attrs.get("stamps", given))


def _checked_stamps(stamps: str | None) -> str | None:
    if stamps not in (None, *get_args(Stamps)):
        raise ValueError(f"stamps must be 'start' or 'end', not {stamps!r}.")
    return stamps


def _has_bounds(axis: xr.DataArray) -> bool:
    return "bounds" in axis.attrs or "bounds" in axis.encoding  # after decode_coords="all"


def _is_time_axis(axis: Any) -> bool:
    if not isinstance(axis, xr.DataArray) or axis.ndim > 1:
        return False
    if axis.dtype != object:
        return axis.dtype.kind == "M"
    labels = _stamps(axis)
    return isinstance(labels, pd.DatetimeIndex) or times.is_time(labels[:1].to_numpy())


def _stamps(axis: xr.DataArray) -> pd.Index:
    return axis.to_index() if axis.ndim else pd.Index(np.ravel(axis.values))


def _earlier(stamps: Any) -> Any:
    """Move stamps that close their intervals a moment back, to lie inside them."""
    if isinstance(stamps, pd.DatetimeIndex):
        return stamps - _MOMENT
    return pd.Index([t if pd.isna(t) else t - _MOMENT for t in stamps], name=stamps.name)
