"""Which dimensions hold the samples, and which of them each column of ``X`` lies along."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from hsfd.inputs.alignment import Alignment, counts_cover, covers, holds_times
from hsfd.inputs.columns import Column, Margin, for_each
from hsfd.inputs.labels import Layout, index_of, labels_of


def find_sample_dim(da: xr.DataArray, columns: Sequence[Column], align: str) -> Hashable:
    """The one dimension that the columns point to: by name, else by labels or length."""
    if da.ndim == 1:
        return da.dims[0]
    wide = [column for column in columns if len(column.margins) > 1 and not column.functional]
    columns = [column for column in columns if column not in wide]
    for column in wide:
        if not any(margin.dim in da.dims for margin in column.margins):
            raise _too_many_dims(column)
    if wide and not any(column.margins and not column.functional for column in columns):
        dims = wide[0].data.dims
        raise ValueError(
            f"{wide[0].name!r} has the dimensions {dims}, and no predictor shows which holds the "
            f"samples. Name it, as in dim={dims[0]!r}, and each cell gets its own values."
        )
    margins = [margin for column in columns for margin in column.margins]
    plain = [margin for column in columns if not column.functional for margin in column.margins]
    candidates = {_dim_named_by(da, margin) for margin in plain} - {None}
    if not candidates:
        possible = for_each(margins, partial(_possible_dims, da.sizes, da.coords, align=align))
        options = [{d for m in c.margins if m.size for d in possible[m]} for c in columns]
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


def followed_dims(
    da: xr.DataArray | Layout,
    columns: Sequence[Column],
    dims: tuple[Hashable, ...],
    align: Alignment,
) -> dict[Margin, Hashable]:
    """The sample dimension that each margin lies along."""
    for column in columns:
        named = [_dim_named_by(da, margin) for margin in column.margins]
        # Only coordinates can share a dimension, as the levels of a stacked one do.
        by_labels = len(named) <= len(dims) and all(
            name is not None or margin.index is not None
            for name, margin in zip(named, column.margins, strict=True)
        )
        if len(named) > 1 and not set(named) <= {*dims, *[None] * by_labels}:
            raise _too_many_dims(column)
    margins = (margin for column in columns for margin in column.margins)
    return {margin: _dim_followed_by(da, margin, dims, align.period) for margin in margins}


def broadcast_dims(columns: Sequence[Column], known: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    """The dimensions of a prediction: in the order of a column that has all, else of `known`."""
    own = sorted((tuple(m.dim for m in column.margins) for column in columns), key=len)
    arrays = [column.data for column in columns if isinstance(column.data, xr.DataArray)]
    # A predictor along a level of another's stacked dimension is matched to that.
    levels = {k for a in arrays for k, v in a.coords.variables.items() if v.dims not in ((), (k,))}
    found = [dim for dims in own for dim in dims if dims[1:] or dim in known]
    if known[1:]:  # an ensemble may gain a dimension of new names, such as scenarios
        labelled = [(m.dim, m.index) for c in columns for m in c.margins if m.index is not None]
        named = [(dim, index) for dim, index in labelled if index.inferred_type == "string"]
        seen = {label for dim, index in named if dim in found for label in index}
        found += [dim for dim, index in named if seen.isdisjoint(index)]
    found = [dim for dim in dict.fromkeys(found) if dim is not None and dim not in levels]
    if set(found) == set(own[-1]):
        return own[-1]
    return tuple(sorted(found, key=lambda dim: known.index(dim) if dim in known else -1))


def _dim_named_by(da: xr.DataArray | Layout, margin: Margin) -> Hashable | None:
    """The dimension of `da` that the margin's rows name, directly or through a coordinate."""
    if margin.dim in da.dims:
        return margin.dim
    coordinate = da.coords.variables.get(margin.dim)
    return coordinate.dims[0] if coordinate is not None and coordinate.ndim == 1 else None


def _dim_followed_by(
    da: xr.DataArray | Layout, margin: Margin, dims: tuple[Hashable, ...], align: str
) -> Hashable:
    """The one of the sample dimensions `dims` that a margin lies along."""
    if (named := _dim_named_by(da, margin)) not in (None, *dims):
        raise ValueError(
            f"{margin.name!r} lies along {named!r}, but the samples lie along "
            f"{' and '.join(map(repr, dims))}. Give one value per sample, or pass "
            f"dim={(*dims, named) if dims[1:] else named!r}."
        )
    if named is not None or len(dims) == 1:
        return dims[0] if named is None else named
    sizes = {dim: size for dim, size in da.sizes.items() if dim in dims}
    if len(found := _possible_dims(sizes, da.coords, margin, align)) != 1:
        raise ValueError(
            f"Cannot tell which of the sample dimensions {sizes} the "
            f"{margin.size} rows of {margin.name!r} lie along. Give a DataArray whose dimensions "
            "are named like the response's."
        )
    return found.pop()


def _possible_dims(
    sizes: Mapping[Hashable, int], coords: xr.Coordinates, margin: Margin, align: str
) -> set[Hashable]:
    """Which of some dimensions a margin may lie along, on the strongest evidence there is."""
    if margin.dim in sizes:
        return {margin.dim}
    same_length, first = {dim for dim in sizes if sizes[dim] == margin.size}, {*list(sizes)[:1]}
    if margin.index is None:
        return same_length
    if margin.counts_rows:
        return same_length or {d for d in first if counts_cover(margin.size, index_of(coords, d))}
    indexes = {dim: index for dim, index in labels_of(coords).items() if dim in sizes}
    time_dims = {dim for dim, index in indexes.items() if holds_times(index)}
    if len(time_dims) == 1 and align != "year" and holds_times(margin.index):
        return time_dims  # nothing else could match
    covered = {dim for dim, index in indexes.items() if covers(margin.index, index, align)}
    if holds_times(margin.index):
        return covered or time_dims or same_length
    if margin.index.dtype.kind in "iuf" and not covered & time_dims:
        # Row numbers cover hours or levels by accident, so length is the better evidence.
        return covered & same_length or same_length or covered & first
    return covered or same_length


def _too_many_dims(column: Column) -> ValueError:
    """The error for a column that varies over more than the samples."""
    name, dims = column.name, getattr(column.data, "dims", np.shape(column.data))
    return ValueError(
        f"{name!r} has dimensions {dims}, but needs one value per sample, or per sample and cell. "
        "Drop it, reduce it, or put it on the response's grid and dimension names. To use each "
        f"curve or field whole, pass terms={{{name!r}: hsfd.Functional()}}, "
        "LinearFunctional() or Metric()."
    )
