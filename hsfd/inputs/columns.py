"""Every accepted form of ``X`` as named columns, and the dimensions that they lie along."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs.attributes import decode
from hsfd.inputs.labels import counts_cover, covers, holds_times, index_of
from hsfd.inputs.layout import as_dims


@dataclass(frozen=True, eq=False)
class Margin:
    """One axis along which an entry of ``X`` varies from sample to sample.

    Attributes
    ----------
    name, data
        The entry's.
    size
        Its number of rows.
    dim
        The name of the dimension or index along its rows, if it has one.
    index
        The labels of its rows, if it has any.
    """

    name: str
    data: Any
    size: int
    dim: Hashable | None = None
    index: pd.Index | None = None

    @property
    def counts_rows(self) -> bool:
        """Whether its index is the 0, 1, 2, ... that pandas supplies by default."""
        index = self.index
        return isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1


@dataclass(frozen=True, eq=False)
class Column:
    """One entry of ``X``, not yet read.

    Attributes
    ----------
    name
        Its name as a string.
    data
        What the user gave; always a DataArray for curves, or with several margins.
    margins
        None for a scalar or a single curve, and one for a column.
    functional
        Whether each row is a curve or field.
    by_cell
        Whether it also has dimensions of the response's domain, which are not among its margins.
    """

    name: str
    data: Any
    margins: tuple[Margin, ...]
    functional: bool = False
    by_cell: bool = False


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
        margin = Margin(name, column, len(column), column.index.name, column.index)
        return Column(name, column, (margin,))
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


def find_sample_dim(da: xr.DataArray, columns: Sequence[Column], align: str) -> Hashable:
    """The one dimension that the columns point to: by name, else by labels or length."""
    if da.ndim == 1:
        return da.dims[0]
    wide = [column for column in columns if len(column.margins) > 1 and not column.functional]
    columns = [column for column in columns if column not in wide]
    for column in wide:
        if not any(margin.dim in da.dims for margin in column.margins):
            raise too_many_dims(column)
    if wide and not any(column.margins and not column.functional for column in columns):
        dims = wide[0].data.dims
        raise ValueError(
            f"{wide[0].name!r} has the dimensions {dims}, and no predictor shows which holds the "
            f"samples. Name it, as in dim={dims[0]!r}, and each cell gets its own values."
        )
    margins = [margin for column in columns for margin in column.margins]
    plain = [margin for column in columns if not column.functional for margin in column.margins]
    candidates = {dim_named_by(da, margin) for margin in plain} - {None}
    if not candidates:
        options = [
            {dim for m in column.margins if m.size for dim in _possible_dims(da, m, align)}
            for column in columns
        ]
        candidates = set(da.dims).intersection(*filter(None, options)) if any(options) else set()
    if len(candidates) == 1:
        return candidates.pop()
    if candidates:
        found = [dim for dim in da.dims if dim in candidates]
        raise ValueError(
            f"The sample dimension is ambiguous: X fits each of {found}. "
            f"Name it, as in dim={found[0]!r}."
        )
    lengths = {margin.name: margin.size for margin in margins}
    raise ValueError(
        f"Cannot find the sample dimension: the response has sizes {dict(da.sizes)} and the "
        f"predictors have lengths {lengths}. Give each one value per sample, or label them and "
        "pass dim=."
    )


def dim_named_by(da: xr.DataArray, margin: Margin) -> Hashable | None:
    """The dimension of `da` that the margin's rows name, directly or through a coordinate."""
    if margin.dim in da.dims:
        return margin.dim
    coordinate = da.coords.variables.get(margin.dim)
    return coordinate.dims[0] if coordinate is not None and coordinate.ndim == 1 else None


def dim_followed_by(
    da: xr.DataArray, margin: Margin, dims: tuple[Hashable, ...], align: str
) -> Hashable:
    """The one of the sample dimensions `dims` that a margin lies along."""
    if (named := dim_named_by(da, margin)) not in (None, *dims):
        raise ValueError(
            f"{margin.name!r} lies along {named!r}, but the samples lie along "
            f"{' and '.join(map(repr, dims))}. Give one value per sample, or pass "
            f"dim={(*dims, named) if dims[1:] else named!r}."
        )
    if named is not None or len(dims) == 1:
        return dims[0] if named is None else named
    only_samples = da.isel({dim: 0 for dim in da.dims if dim not in dims}, drop=True)
    if len(found := _possible_dims(only_samples, margin, align)) != 1:
        raise ValueError(
            f"Cannot tell which of the sample dimensions {dict(only_samples.sizes)} the "
            f"{margin.size} rows of {margin.name!r} lie along. Give a DataArray whose dimensions "
            "are named like the response's."
        )
    return found.pop()


def too_many_dims(column: Column) -> ValueError:
    """The error for a column that varies over more than the samples."""
    name, dims = column.name, getattr(column.data, "dims", np.shape(column.data))
    return ValueError(
        f"{name!r} has dimensions {dims}, but needs one value per sample, or per sample and cell. "
        "Drop it, reduce it, or put it on the response's grid and dimension names. To use each "
        f"curve or field whole, pass terms={{{name!r}: hsfd.Functional()}}, "
        "LinearFunctional() or Metric()."
    )


def _possible_dims(da: xr.DataArray, margin: Margin, align: str) -> set[Hashable]:
    """The dimensions that a margin may lie along, on the strongest evidence there is."""
    if margin.dim in da.dims:
        return {margin.dim}
    same_length = {dim for dim, size in da.sizes.items() if size == margin.size}
    if margin.index is None:
        return same_length
    if margin.counts_rows:
        first = da.dims[:1]
        return same_length or {d for d in first if counts_cover(len(margin.index), index_of(da, d))}
    indexes = {dim: index for dim in da.dims if (index := index_of(da, dim)) is not None}
    covered = {dim for dim, index in indexes.items() if covers(margin.index, index, align)}
    time_dims = {dim for dim, index in indexes.items() if holds_times(index)}
    if holds_times(margin.index):
        return covered or time_dims or same_length
    if margin.index.dtype.kind in "iuf" and not covered & time_dims:
        # Row numbers cover hours or levels by accident, so length is the better evidence.
        return covered & same_length or same_length or covered & set(da.dims[:1])
    return covered or same_length
