"""Deciding which dimension of a response holds the samples."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import xarray as xr

from hsfd.inputs.columns import Column
from hsfd.inputs.coordinates import index_of
from hsfd.inputs.labels import counts_cover, covers, holds_times


def check_dim(da: xr.DataArray, dim: Hashable) -> None:
    """Refuse a ``dim=`` that the array does not have."""
    if dim not in da.dims:
        raise ValueError(f"{dim!r} is not a dimension of the data. Pass dim= one of {da.dims}.")


def dim_named_by(da: xr.DataArray, member: Column) -> Hashable | None:
    """The dimension of `da` that the member's rows name, directly or through a coordinate."""
    if member.dim in da.dims:
        return member.dim
    coordinate = da.coords.variables.get(member.dim)
    return coordinate.dims[0] if coordinate is not None and coordinate.ndim == 1 else None


def find_sample_dim(da: xr.DataArray, members: Sequence[Column], align: str) -> Hashable:
    """The one dimension that the members point to: by name, else by labels or length."""
    if da.ndim == 1:
        return da.dims[0]
    columns = [member for member in members if member.size is not None and not member.functional]
    candidates = {dim_named_by(da, member) for member in columns} - {None}
    if not candidates:
        options = [_possible_dims(da, member, align) for member in members if member.size]
        candidates = set(da.dims).intersection(*filter(None, options)) if any(options) else set()
    if len(candidates) == 1:
        return candidates.pop()
    if candidates:
        found = [dim for dim in da.dims if dim in candidates]
        raise ValueError(
            f"The sample dimension is ambiguous: X fits each of {found}. "
            f"Name it, as in dim={found[0]!r}."
        )
    lengths = {member.name: member.size for member in members}
    raise ValueError(
        f"Cannot find the sample dimension: the response has sizes {dict(da.sizes)} and the "
        f"predictors have lengths {lengths}. Give each one value per sample, or label them and "
        "pass dim=."
    )


def _possible_dims(da: xr.DataArray, member: Column, align: str) -> set[Hashable]:
    """The dimensions that a member may lie along, on the strongest evidence there is."""
    if member.functional and (shared := set(member.data.dims) & set(da.dims)):
        return shared
    same_length = {dim for dim, size in da.sizes.items() if size == member.size}
    if member.index is None:
        return same_length
    if member.counts_rows:
        first = da.dims[:1]
        return same_length or {d for d in first if counts_cover(len(member.index), index_of(da, d))}
    indexes = {dim: index for dim in da.dims if (index := index_of(da, dim)) is not None}
    covered = {dim for dim, index in indexes.items() if covers(member.index, index, align)}
    time_dims = {dim for dim, index in indexes.items() if holds_times(index)}
    if holds_times(member.index):
        return covered or time_dims or same_length
    if member.index.dtype.kind in "iuf" and not covered & time_dims:
        # Row numbers cover hours or levels by accident, so length is the better evidence.
        return covered & same_length or same_length or covered & set(da.dims[:1])
    return covered or same_length
