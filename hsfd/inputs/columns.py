"""Every accepted form of ``X`` as named columns, and the dimension that they lie along."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs.attributes import decode
from hsfd.inputs.labels import counts_cover, covers, holds_times, index_of


@dataclass(frozen=True, eq=False)
class Column:
    """One entry of ``X``, not yet read.

    Attributes
    ----------
    name
        Its name as a string.
    data
        What the user gave; always a DataArray for curves.
    size
        Its number of rows; None for a scalar or a single curve.
    dim
        The name of the dimension or index along its rows, if it has one.
    index
        The labels of its rows, if it has any.
    functional
        Whether each row is a curve or field.
    """

    name: str
    data: Any
    size: int | None
    dim: Hashable | None = None
    index: pd.Index | None = None
    functional: bool = False

    @property
    def counts_rows(self) -> bool:
        """Whether its index is the 0, 1, 2, ... that pandas supplies by default."""
        index = self.index
        return isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1


def split_columns(
    X: Any,
    *,
    sample_dims: Collection[Hashable],
    names: Collection[str] | None,
    functional: Collection[str],
) -> list[Column]:
    """The columns of `X` that are in `names`, or all of them, in the order of `X`.

    `sample_dims` are the dimensions that may hold the samples, for columns that have several.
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
        _curves(name, column, sample_dims) if name in functional else as_column(name, column)
        for name, column in columns.items()
    ]


def as_column(name: str, column: Any) -> Column:
    """Describe a scalar or a 1-D column."""
    try:
        shape = np.shape(column)
    except ValueError as error:
        raise ValueError(f"{name!r} is ragged. Give one value per sample.") from error
    if len(shape) > 1:
        raise ValueError(
            f"{name!r} has dimensions {getattr(column, 'dims', shape)}, but needs one value per "
            "sample. Drop it, or reduce it to one dimension. A predictor that is a curve or "
            f"field needs terms={{{name!r}: hsfd.Functional()}}."
        )
    if not shape:
        return Column(name, column, None)
    if isinstance(column, xr.DataArray):
        return Column(name, column, shape[0], column.dims[0], index_of(column, column.dims[0]))
    if isinstance(column, pd.Series):
        return Column(name, column, shape[0], column.index.name, column.index)
    return Column(name, column, shape[0])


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
    if isinstance(X, xr.DataArray) and X.ndim == 2 and str(X.name) not in functional:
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


def _curves(name: str, curves: Any, sample_dims: Collection[Hashable]) -> Column:
    """Describe a functional predictor, whose rows run along a sample dimension or its first."""
    if not isinstance(curves, xr.DataArray):
        raise TypeError(
            f"The functional predictor {name!r} must be a DataArray, not {type(curves).__name__}. "
            "Label it, as in xr.DataArray(values, dims=('time', 'hour'))."
        )
    shared = [dim for dim in curves.dims if dim in sample_dims]
    if not shared and curves.ndim < 2:
        return Column(name, curves, None, functional=True)
    dim = (shared or curves.dims)[0]
    return Column(name, curves, curves.sizes[dim], dim, index_of(curves, dim), functional=True)


def check_dim(da: xr.DataArray, dim: Hashable) -> None:
    """Refuse a ``dim=`` that the array does not have."""
    if dim not in da.dims:
        raise ValueError(f"{dim!r} is not a dimension of the data. Pass dim= one of {da.dims}.")


def dim_named_by(da: xr.DataArray, column: Column) -> Hashable | None:
    """The dimension of `da` that the column's rows name, directly or through a coordinate."""
    if column.dim in da.dims:
        return column.dim
    coordinate = da.coords.variables.get(column.dim)
    return coordinate.dims[0] if coordinate is not None and coordinate.ndim == 1 else None


def find_sample_dim(da: xr.DataArray, columns: Sequence[Column], align: str) -> Hashable:
    """The one dimension that the columns point to: by name, else by labels or length."""
    if da.ndim == 1:
        return da.dims[0]
    plain = [column for column in columns if column.size is not None and not column.functional]
    candidates = {dim_named_by(da, column) for column in plain} - {None}
    if not candidates:
        options = [_possible_dims(da, column, align) for column in columns if column.size]
        candidates = set(da.dims).intersection(*filter(None, options)) if any(options) else set()
    if len(candidates) == 1:
        return candidates.pop()
    if candidates:
        found = [dim for dim in da.dims if dim in candidates]
        raise ValueError(
            f"The sample dimension is ambiguous: X fits each of {found}. "
            f"Name it, as in dim={found[0]!r}."
        )
    lengths = {column.name: column.size for column in columns}
    raise ValueError(
        f"Cannot find the sample dimension: the response has sizes {dict(da.sizes)} and the "
        f"predictors have lengths {lengths}. Give each one value per sample, or label them and "
        "pass dim=."
    )


def _possible_dims(da: xr.DataArray, column: Column, align: str) -> set[Hashable]:
    """The dimensions that a column may lie along, on the strongest evidence there is."""
    if column.functional and (shared := set(column.data.dims) & set(da.dims)):
        return shared
    same_length = {dim for dim, size in da.sizes.items() if size == column.size}
    if column.index is None:
        return same_length
    if column.counts_rows:
        first = da.dims[:1]
        return same_length or {d for d in first if counts_cover(len(column.index), index_of(da, d))}
    indexes = {dim: index for dim in da.dims if (index := index_of(da, dim)) is not None}
    covered = {dim for dim, index in indexes.items() if covers(column.index, index, align)}
    time_dims = {dim for dim, index in indexes.items() if holds_times(index)}
    if holds_times(column.index):
        return covered or time_dims or same_length
    if column.index.dtype.kind in "iuf" and not covered & time_dims:
        # Row numbers cover hours or levels by accident, so length is the better evidence.
        return covered & same_length or same_length or covered & set(da.dims[:1])
    return covered or same_length
