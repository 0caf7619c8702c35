"""The forms of ``X``, split into named columns that are not yet read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs.labels import as_dims, identical, index_of
from hsfd.inputs.storage import decode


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


def for_each(margins: Sequence[Margin], find: Callable[[Margin], Any]) -> dict[Margin, Any]:
    """Find something for each margin, but only once for a run of like ones."""
    found: dict[Margin, Any] = {}
    for before, margin in zip([None, *margins], margins, strict=False):
        found[margin] = found[before] if before and margin.is_like(before) else find(margin)
    return found
