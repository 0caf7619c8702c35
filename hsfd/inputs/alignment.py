"""Aligning the columns of ``X`` with the samples: by label, by period of time or by position."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray, as_run
from hsfd.inputs.columns import (
    Column,
    Margin,
    as_column,
    as_field,
    dim_followed_by,
    dim_named_by,
    find_sample_dim,
    split_columns,
    too_many_dims,
)
from hsfd.inputs.faults import MESSAGES, storage_faults
from hsfd.inputs.labels import (
    coords_along,
    match_labels,
)
from hsfd.inputs.layout import Layout, as_dims, sample_dims
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.inputs.rows import Rows
from hsfd.inputs.stamps import Alignment, inside_periods, mark_closing_stamps


@dataclass(frozen=True, eq=False)
class Samples(Layout):
    """The predictors of the samples in a layout.

    Attributes
    ----------
    predictors
        The columns of ``X`` that have one value per sample, in its order.
    curves
        Its functional columns, each over some of the sample dimensions and its own.
    alignment
        How they were matched, and how anything else should be.
    groups
        Each sample's group, if the user gave any.
    fields
        The columns by cell, each over some of the sample dimensions and some of the domain's.
    names
        Those of all columns, in order.
    """

    predictors: dict[str, Predictor]
    curves: dict[str, xr.DataArray]
    alignment: Alignment = field(default_factory=Alignment)
    groups: Predictor | None = None
    fields: dict[str, xr.DataArray] = field(default_factory=dict)
    names: tuple[str, ...] = ()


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
        The sample dimension or a tuple of several, by default the one that `X` points to.
        A column is repeated along those that it lacks.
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
    split = partial(split_columns, X, names=names, functional=functional)
    if isinstance(X, xr.DataArray) and X.name and set(X.dims) <= set(da.dims):
        split = partial(split_columns, {X.name: X}, names=names, functional=functional)
    columns = split(sample_dims=da.dims if dim is None else sample_dims(da, dim))
    for column in columns:
        if not column.margins and names is None:
            raise ValueError(
                f"{column.name!r} is a single value, not one per sample. Drop it from X."
            )
    if dim is None:
        dim = find_sample_dim(da, columns, align.period)
    if functional or names is not None or any(column.margins[1:] for column in columns):
        dims = sample_dims(da, dim)
        columns = split(sample_dims=dims, domain=[name for name in da.dims if name not in dims])
        for column in columns:
            if column.by_cell and not column.margins and names is None:
                raise ValueError(
                    f"{column.name!r} lies along {column.data.dims}, but the samples lie along "
                    f"{dim!r}. The intercept already holds what never changes in a cell; drop it."
                )
    return _match(da, columns, dim, align.among(columns, da))


def read_samples(
    X: Any,
    *,
    dim: Hashable,
    align: Alignment | str = "exact",
    names: Collection[str] | None = None,
    functional: Collection[str] = (),
    domain: Collection[Hashable] = (),
) -> Samples:
    """Read `X` on its own, as `predict` does.

    Columns are broadcast over those of `dim` that they have, and over any that one has several of.
    Along each, one column sets the rows and the others are matched to it. The last of `dim` names
    the rows unless that column does. A column with dimensions of the `domain` is by cell. The other
    parameters are those of `match_samples`.

    Examples
    --------
    >>> samples = read_samples({"x": [1, 2], "day": "Mon"}, dim="time")
    >>> samples.dim, samples.size, samples.predictors["day"].values
    ('time', 2, array(['Mon', 'Mon'], dtype=object))
    """
    align = Alignment.of(align)
    known = as_dims(dim)
    columns = split_columns(X, sample_dims=known, names=names, functional=functional, domain=domain)
    align = align.among(columns)
    for place, column in enumerate(columns):
        if len(column.margins) == len(known) > 1 and column.margins[0].dim is None:
            column = as_column(column.name, xr.DataArray(column.data, dims=known), known)
        columns[place] = inside_periods(column, align)
    margins = [margin for column in columns for margin in column.margins]
    if len(dims := _broadcast_dims(columns, known)) > 1:
        axes = [Rows.led([m for m in margins if m.dim == name], name, align) for name in dims]
    else:
        axes = [Rows.led(margins, (dims or known)[-1], align)]
    coords = reduce(xr.Coordinates.assign, [rows.coords for rows in axes])
    dims, shape = tuple(rows.dim for rows in axes), tuple(rows.size for rows in axes)
    layout = Layout(dims if dims[1:] else dims[0], dims, shape, coords)
    like = layout.label(np.broadcast_to(0, layout.size))
    return _assemble(columns, layout, axes, _followed(like, columns, dims, align), align)


def match_values(
    da: xr.DataArray, values: Any, *, dim: Hashable, align: Alignment | str, what: str
) -> Predictor:
    """Match weights, groups or fold labels, called `what` in messages, to the samples of `da`."""
    column = as_column(what, values, as_dims(dim))
    if not column.margins:
        raise ValueError(f"{what} is a single value. Give one per sample along {dim!r}.")
    if len(column.margins) > len(as_dims(dim)):
        raise ValueError(
            f"{what} has dimensions {getattr(values, 'dims', np.shape(values))}. "
            f"Give one value per sample along {dim!r}."
        )
    return _match(da, [column], dim, Alignment.of(align)).predictors[what]


def match_field(da: xr.DataArray, values: Any, samples: Samples, what: str) -> xr.DataArray | None:
    """Match `values` to the samples of `da` if they are by cell, or else return None."""
    column = as_field(what, values, [dim for dim in da.dims if dim not in samples.dims])
    if column is None or not column.margins:
        return None
    return _match(da, [column], samples.dim, samples.alignment).fields[what]


def match_groups(da: xr.DataArray, groups: Any, samples: Samples) -> Samples:
    """Give the samples their groups: labels, or names of sample dimensions or coordinates."""
    if groups is None:
        return samples
    choices = list(dict.fromkeys([*samples.dims, *samples.coords]))
    names = as_dims(groups)
    if all(isinstance(name, str) and name.partition(".")[0] in choices for name in names):
        groups = _combinations([da[name] for name in names], samples)
    elif isinstance(groups, str):
        raise ValueError(
            f"groups={groups!r} is not a sample dimension or a coordinate of the samples. "
            f"Choose from {choices}, or give one label per sample."
        )
    found = match_values(da, groups, dim=samples.dim, align=samples.alignment, what="groups")
    if len(pd.unique(found.values[~found.missing])) < 2:
        raise ValueError("groups has only one group. Give at least two, or leave it out.")
    return replace(samples, groups=found)


def _combinations(coordinates: Sequence[xr.DataArray], samples: Samples) -> xr.DataArray:
    """Number each combination of the labels in some coordinates; NaN where one is missing."""
    numbers = np.zeros(samples.size)
    for labels in coordinates:
        codes = pd.factorize(labels.to_numpy().ravel(), sort=True)[0]
        codes = codes[samples.positions(labels.dims)]
        numbers = numbers * (codes.max() + 1) + np.where(codes < 0, np.nan, codes)
    return samples.label(numbers)


def _match(da: xr.DataArray, columns: list[Column], dim: Hashable, align: Alignment) -> Samples:
    layout = Layout.of(da, dim)
    layout = replace(layout, coords=mark_closing_stamps(layout.coords, da, align))
    columns = [inside_periods(_named(column, da, as_dims(dim)), align) for column in columns]
    columns = [_looked_up(column, layout, align) for column in columns]
    followed = _followed(da, columns, layout.dims, align)
    axes = [
        Rows.of(layout, name, [m for m, along in followed.items() if along == name], align)
        for name in layout.dims
    ]
    return _assemble(columns, layout, axes, followed, align)


def _followed(
    da: xr.DataArray, columns: Sequence[Column], dims: tuple[Hashable, ...], align: Alignment
) -> dict[Margin, Hashable]:
    """The sample dimension that each margin lies along."""
    for column in columns:
        named = [dim_named_by(da, margin) for margin in column.margins]
        # Only coordinates can share a dimension, as the levels of a stacked one do.
        by_labels = len(named) <= len(dims) and all(
            name is not None or margin.index is not None
            for name, margin in zip(named, column.margins, strict=True)
        )
        if len(named) > 1 and not set(named) <= {*dims, *[None] * by_labels}:
            raise too_many_dims(column)
    margins = (margin for column in columns for margin in column.margins)
    return {margin: dim_followed_by(da, margin, dims, align.period) for margin in margins}


def _assemble(
    columns: Sequence[Column],
    layout: Layout,
    axes: Sequence[Rows],
    followed: Mapping[Margin, Hashable],
    align: Alignment,
) -> Samples:
    predictors, curves, fields = {}, {}, {}
    for column in columns:
        along = [axes[layout.dims.index(followed[margin])] for margin in column.margins]
        found = [(r.dim, r.locate(m)) for r, m in zip(along, column.margins, strict=True)]
        if column.functional:
            curves[column.name] = _read_curves(column, found, layout)
        elif column.by_cell:
            fields[column.name] = _read_curves(column, found, layout)
        else:
            predictors[column.name] = _read_column(column, found, layout, axes)
    placed, names = (
        (layout.dim, layout.dims, layout.shape, layout.coords),
        [c.name for c in columns],
    )
    return Samples(*placed, predictors, curves, align, None, fields, tuple(names))


_Found = list[tuple[Hashable, IntArray | None]]  # each margin's sample dimension, and its rows


def _read_column(column: Column, found: _Found, layout: Layout, axes: Sequence[Rows]) -> Predictor:
    align = axes[0].align
    predictor = read_predictor(column.name, align.values(column.data))
    if predictor.kind == "time" and align.period != "exact":
        predictor = replace(predictor, resolution=align.period)
    flat = np.zeros(layout.size, np.intp)
    for margin, (dim, rows) in zip(column.margins, found, strict=True):
        positions = layout.positions((dim,))
        flat = flat * margin.size + (positions if rows is None else rows[positions])
    predictor = predictor.take(flat)
    if predictor.kind == "number" and (codes := storage_faults(predictor.values[:, None])).any():
        first = int(np.argmax(codes != 0))
        places = zip(axes, np.unravel_index(first, layout.shape), strict=True)
        place = ", ".join(rows.describe(int(position)) for rows, position in places)
        raise ValueError(MESSAGES[codes[first, 0]].format(name=repr(column.name), place=place))
    return predictor


def _read_curves(column: Column, found: _Found, layout: Layout) -> xr.DataArray:
    curves = column.data
    if not found:
        dim = layout.dims[-1]
        single = curves.drop_vars(dim, errors="ignore").expand_dims([dim])
        curves = single.isel({dim: np.zeros(layout.shape[-1], np.intp)})
    for margin, (dim, rows) in zip(column.margins, found, strict=True):
        curves = curves.drop_vars([k for k, v in curves.coords.items() if margin.dim in v.dims])
        if margin.dim != dim:
            curves = curves.drop_vars(dim, errors="ignore").rename({margin.dim: dim})
        if rows is not None:
            curves = curves.isel({dim: as_run(rows)})  # a file reads a run far faster
    like = layout.label(np.broadcast_to(0, layout.size))
    return curves.assign_coords(coords_along(like, set(layout.dims) & set(curves.dims)))


def _named(column: Column, da: xr.DataArray, dims: tuple[Hashable, ...]) -> Column:
    """Put a bare array with a value for every sample on the sample dimensions."""
    if len(dims) == 1 or any(margin.dim is not None for margin in column.margins):
        return column
    shape = tuple(margin.size for margin in column.margins)
    orders = {dims, tuple(dim for dim in da.dims if dim in dims)}
    sizes = {order: tuple(da.sizes[dim] for dim in order) for order in orders}
    fitting = [order for order, own in sizes.items() if shape in (own, (math.prod(own),))]
    if len(fitting) == 1:
        values = np.asarray(column.data).reshape(sizes[fitting[0]])
        return as_column(column.name, xr.DataArray(values, dims=fitting[0]), dims)
    if fitting or len(shape) > 1:
        raise ValueError(
            f"Cannot tell how {column.name!r}, of shape {shape}, lies over the samples "
            f"{ {dim: da.sizes[dim] for dim in dims} }. Give a DataArray with named dimensions."
        )
    return column


def _looked_up(column: Column, layout: Layout, align: Alignment) -> Column:
    """Take a column at a coordinate over several sample dimensions, such as each run's times."""
    if len(column.margins) != 1 or (margin := column.margins[0]).index is None:
        return column
    if (labels := layout.coords.variables.get(margin.dim)) is None or labels.ndim < 2:
        return column
    present = labels.notnull()
    wanted = pd.Index(labels.values[present.values])
    found = match_labels(wanted, margin.index, align=align.period, name=column.name)
    rows = np.zeros(labels.shape, np.intp)
    rows[present.values] = np.arange(len(wanted)) if found is None else found
    data = xr.DataArray(column.data).isel({margin.dim: xr.Variable(labels.dims, rows)})
    data = data if present.all() else data.where(present)
    margins = tuple(Margin(column.name, data, size, dim) for dim, size in labels.sizes.items())
    return replace(column, data=data, margins=margins)


def _broadcast_dims(columns: Sequence[Column], known: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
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
