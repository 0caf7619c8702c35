"""Predictors as a table with one row per sample."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs.columns import Column, as_column, split_columns
from hsfd.inputs.coordinates import coords_along
from hsfd.inputs.faults import MESSAGES, storage_faults
from hsfd.inputs.labels import counts_cover, describe_label, is_finer_than, match_labels
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.inputs.sample_dim import check_dim, dim_named_by, find_sample_dim
from hsfd.inputs.stamps import Alignment


@dataclass(frozen=True, eq=False)
class Samples:
    """The predictors of `size` samples along `dim`.

    Attributes
    ----------
    coords
        The coordinates along `dim`, for labelling results.
    predictors
        The members of ``X`` that have one value per sample, in its order.
    curves
        Its functional members, each with dimensions ``(dim, *its own)``.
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
    """Match each member of `X` to the samples of `da`.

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
        The members needed, which may be scalars. By default all, and none may be a scalar.
    functional
        The members whose rows are curves or fields.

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
    members = split_columns(X, sample_dims=sample_dims, names=names, functional=functional)
    for member in members:
        if member.size is None and names is None:
            raise ValueError(
                f"{member.name!r} is a single value, not one per sample. Drop it from X."
            )
    if dim is None:
        dim = find_sample_dim(da, members, align.period)
        if functional:  # curves may share other dimensions with the response too
            members = split_columns(X, sample_dims=(dim,), names=names, functional=functional)
    for member in members:
        _check_lies_along(da, member, dim)
    align = align.among([da, *(member.data for member in members)])
    members = [_placed(member, align) for member in members]
    rows = _Rows.of(da, dim, align)
    if dim not in rows.coords and (labelled := [m for m in members if _is_labelled(m, rows)]):
        # Without labels of its own the response goes by position, but its predictors must
        # still agree with each other.
        index = labelled[0].index
        first = next(
            m
            for m in members
            if m is labelled[0]
            or (m.counts_rows and m.size == rows.size and counts_cover(rows.size, index))
        )
        if first.dim not in rows.coords and first.size == rows.size:
            rows = replace(rows, index=first.index, leader=first.name)
    return _assemble(members, rows)


def read_samples(
    X: Any,
    *,
    dim: Hashable,
    align: Alignment | str = "exact",
    names: Collection[str] | None = None,
    functional: Collection[str] = (),
) -> Samples:
    """Read `X` on its own, as `predict` does.

    One member sets the rows, the others are matched to it, and scalars are repeated. `dim` names
    the rows unless that member does. The other parameters are those of `match_samples`.

    Examples
    --------
    >>> samples = read_samples({"x": [1, 2], "day": "Mon"}, dim="time")
    >>> samples.dim, samples.size, samples.predictors["day"].values
    ('time', 2, array(['Mon', 'Mon'], dtype=object))
    """
    align = Alignment.of(align)
    members = split_columns(X, sample_dims=(dim,), names=names, functional=functional)
    align = align.among(member.data for member in members)
    members = [_placed(member, align) for member in members]
    leader = _leading_member(members, dim, align.period)
    dim = dim if leader.dim is None else leader.dim
    size = 1 if leader.size is None else leader.size
    if isinstance(leader.data, xr.DataArray) and leader.size is not None:
        rows = replace(_Rows.of(leader.data, dim, align), leader=leader.name)
        return _assemble(members, rows)
    if isinstance(leader.index, pd.MultiIndex):
        coords = xr.Coordinates.from_pandas_multiindex(leader.index, str(dim))
    elif leader.index is None or (leader.counts_rows and leader.dim is None):
        coords = xr.Coordinates()
    else:
        coords = xr.Coordinates({dim: (dim, leader.index)})
    index = leader.index if dim in coords else None
    return _assemble(members, _Rows(dim, size, coords, index, align, leader.name))


def match_values(
    da: xr.DataArray, values: Any, *, dim: Hashable, align: Alignment | str, what: str
) -> Predictor:
    """Match weights or fold labels, called `what` in messages, to the samples of `da`."""
    if getattr(values, "ndim", 1) > 1:
        raise ValueError(
            f"{what} has dimensions {getattr(values, 'dims', values.shape)}. "
            f"Give one value per sample along {dim!r}."
        )
    member = as_column(what, values)
    if member.size is None:
        raise ValueError(f"{what} is a single value. Give one per sample along {dim!r}.")
    _check_lies_along(da, member, dim)
    align = Alignment.of(align)
    return _Rows.of(da, dim, align).read(_placed(member, align))


@dataclass(frozen=True, eq=False)
class _Rows:
    """The rows that members are matched to."""

    dim: Hashable
    size: int
    coords: xr.Coordinates
    index: pd.Index | None
    align: Alignment
    leader: str | None = None  # the member that the labels come from, if not the response

    @classmethod
    def of(cls, da: xr.DataArray, dim: Hashable, align: Alignment) -> _Rows:
        coords = coords_along(da, dim)
        for name, variable in coords.variables.items():
            if align.ends(da[name]):  # results lose the bounds, and must be read alike
                variable.attrs["stamps"] = "end"
        return cls(dim, da.sizes[dim], coords, align.labels(coords, dim), align)

    def labels_for(self, member: Column) -> pd.Index | None:
        """The samples' labels of the kind that the member has."""
        if member.dim != self.dim and member.dim in self.coords:
            # Such as a predictor on `time` for samples that are stacked (time, member) pairs.
            return self.align.labels(self.coords, member.dim)
        return self.index

    def locate(self, member: Column) -> IntArray | None:
        """The member's row for each sample; None if its rows are the samples already."""
        if member.size is None:
            return np.zeros(self.size, dtype=np.intp)
        index = self.labels_for(member)
        if index is not None and member.index is not None and _is_labelled(member, self):
            try:
                return match_labels(index, member.index, align=self.align.period, name=member.name)
            except ValueError as error:
                if self.leader is not None:
                    error.add_note(f"The samples here are the rows of {self.leader!r}.")
                if self.align.stamps == "end":
                    error.add_note(
                        "stamps='end' holds for axes with bounds. Any other that it should hold "
                        "for needs da.time.attrs['stamps'] = 'end'."
                    )
                raise
        if member.size != self.size:
            raise ValueError(
                f"{member.name!r} has length {member.size}, but there are {self.size} samples "
                f"along {self.dim!r}. Without labels on both they match by position: give one "
                "value per sample, or label both."
            )
        return None

    def read(self, member: Column) -> Predictor:
        predictor = read_predictor(member.name, self.align.values(member.data))
        if predictor.kind == "time" and self.align.period != "exact":
            predictor = replace(predictor, resolution=self.align.period)
        if (rows := self.locate(member)) is not None:
            predictor = predictor.take(rows)
        if (
            predictor.kind == "number"
            and (codes := storage_faults(predictor.values[:, None])).any()
        ):
            first = int(np.argmax(codes != 0))
            label = f"position {first}" if self.index is None else describe_label(self.index, first)
            place = f"{label} along {self.dim!r}"
            raise ValueError(MESSAGES[codes[first, 0]].format(name=repr(member.name), place=place))
        return predictor

    def read_curves(self, member: Column) -> xr.DataArray:
        curves = member.data
        if member.size is None:
            curves = curves.drop_vars(self.dim, errors="ignore").expand_dims([self.dim])
        else:
            own = [name for name, coord in curves.coords.items() if member.dim in coord.dims]
            curves = curves.drop_vars(own)
            if member.dim != self.dim:
                curves = curves.drop_vars(self.dim, errors="ignore").rename({member.dim: self.dim})
        if (rows := self.locate(member)) is not None:
            curves = curves.isel({self.dim: rows})
        return curves.transpose(self.dim, ...).assign_coords(self.coords)


def _assemble(members: Sequence[Column], rows: _Rows) -> Samples:
    predictors = {member.name: rows.read(member) for member in members if not member.functional}
    curves = {member.name: rows.read_curves(member) for member in members if member.functional}
    return Samples(rows.dim, rows.size, rows.coords, predictors, curves, rows.align)


def _placed(member: Column, align: Alignment) -> Column:
    """The member with each time label inside the period that it stands for."""
    if member.index is None or not isinstance(member.data, xr.DataArray):
        return member
    return replace(member, index=align.labels(member.data.coords, member.dim))


def _is_labelled(member: Column, rows: _Rows) -> bool:
    """Whether the member's index means more than its order.

    pandas also stores real identifiers 0, 1, 2, ... as a RangeIndex. One is taken for such if the
    samples' labels all lie in it, or if it is named after a numeric coordinate of theirs.
    """
    if not member.counts_rows:
        return member.index is not None
    coordinate = rows.coords.variables.get(member.dim)
    if coordinate is not None and coordinate.dtype.kind in "iuf":
        return True
    return counts_cover(member.size or 0, rows.labels_for(member))


def _check_lies_along(da: xr.DataArray, member: Column, dim: Hashable) -> None:
    if (other := dim_named_by(da, member)) not in (None, dim):
        raise ValueError(
            f"{member.name!r} lies along {other!r}, but the samples lie along {dim!r}. "
            f"Give one value per sample, or pass dim={other!r}."
        )


def _leading_member(members: Sequence[Column], dim: Hashable, align: str) -> Column:
    """The member whose rows a prediction should have; the first among equals."""
    positional_sizes = {m.size for m in members if m.index is None or m.counts_rows}

    def claim(member: Column) -> tuple[bool, ...]:
        labelled = member.index is not None and not member.counts_rows
        return (
            member.size is not None,
            labelled,
            member.index is not None and is_finer_than(member.index, align),
            member.size in positional_sizes,
            # A coordinate such as `da.time` is there to say which rows are wanted.
            isinstance(member.data, xr.DataArray) and member.data.name == member.dim,
            member.dim == dim,
            member.dim is not None,
        )

    return max(members, key=claim)
