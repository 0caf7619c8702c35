"""Each predictor's value for each sample.

``X`` is split into `columns`. `dimensions` finds the sample dimension that each axis of a column
lies along, and `rows` matches it to the samples there.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import BoolArray, IntArray, as_run
from hsfd.inputs.alignment import (
    Alignment,
    inside_periods,
    is_time_axis,
    mark_closing_stamps,
    match_labels,
)
from hsfd.inputs.columns import Column, Margin, as_column, as_field, for_each, split_columns
from hsfd.inputs.dimensions import broadcast_dims, find_sample_dim, followed_dims
from hsfd.inputs.faults import MESSAGES, storage_faults
from hsfd.inputs.flags import Extremes
from hsfd.inputs.labels import Layout, as_dims, join_coords, sample_dims
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.inputs.rows import Rows, require_same_rows

# More labels than this with a decimal fraction are measurements, and no factor's levels.
_MOST_DECIMAL_LEVELS = 20


@dataclass(frozen=True, eq=False)
class Samples(Layout):
    """The predictors of the samples in a layout, in the order of ``X``.

    Its `predictors` have one value per sample. Its `curves` and `fields` lie over some of the
    sample dimensions, and over dimensions of their own or of the response's domain.
    """

    predictors: dict[str, Predictor]
    curves: dict[str, xr.DataArray]
    alignment: Alignment = field(default_factory=Alignment)  # how anything else should be matched
    groups: Predictor | None = None
    fields: dict[str, xr.DataArray] = field(default_factory=dict)
    names: tuple[str, ...] = ()  # of all three kinds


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

    `X`, `dim` and `align` are as in `fit`, and the values of `da` are not read. Only the columns in
    `names` are taken, if given, and they may then be scalars. The rows of the `functional` ones are
    curves or fields.

    Examples
    --------
    >>> da = xr.DataArray([1.0, 2.0], coords={"site": ["b", "a"]})
    >>> height = pd.Series({"a": 10, "b": 20, "c": 30}, name="height")
    >>> match_samples(da, height).predictors["height"].values
    array([20., 10.])
    """
    align = Alignment.of(align)
    if isinstance(X, xr.DataArray) and X.name and set(X.dims) <= set(da.dims):
        X = {X.name: X}
    split = partial(split_columns, X, names=names, functional=functional)
    columns = split(sample_dims=da.dims if dim is None else sample_dims(da, dim))
    if names is None and (single := [column.name for column in columns if not column.margins]):
        raise ValueError(f"{single[0]!r} is a single value, not one per sample. Drop it from X.")
    dim = find_sample_dim(da, columns, align.period) if dim is None else dim
    domain = [name for name in da.dims if name not in sample_dims(da, dim)]
    if functional or any(m.dim in domain for column in columns for m in column.margins):
        columns = split(sample_dims=sample_dims(da, dim), domain=domain)
    if names is None and (fixed := [c for c in columns if c.by_cell and not c.margins]):
        raise ValueError(
            f"{fixed[0].name!r} lies along {fixed[0].data.dims[0]!r}, but the samples lie along "
            f"{dim!r}. The intercept already holds what never changes in a cell. Drop it, or "
            "correct dim=."
        )
    samples = _match(da, columns, dim, align.among(columns, da))
    if isinstance(X, pd.DataFrame) and X.index.names == [None] and X.index.dtype.kind in "iu":
        for name, labels in samples.coords.items():
            if name in X and (name in da.xindexes or is_time_axis(labels)):
                column = match_values(da, X[name], dim=dim, align=align, what=str(name))
                require_same_rows(column, samples)
    return samples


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
    if len(dims := broadcast_dims(columns, known)) > 1:
        axes = [Rows.led([m for m in margins if m.dim == name], name, align) for name in dims]
    else:
        axes = [Rows.led(margins, (dims or known)[-1], align)]
    dims, shape = tuple(rows.dim for rows in axes), tuple(rows.size for rows in axes)
    coords = join_coords([rows.coords for rows in axes], dims) if axes[1:] else axes[0].coords
    layout = Layout(dims if dims[1:] else dims[0], dims, shape, coords)
    return _assemble(columns, layout, axes, followed_dims(layout, columns, dims, align), align)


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
    mark_closing_stamps(layout.coords, da, align)
    columns = [inside_periods(_named(column, da, as_dims(dim)), align) for column in columns]
    columns = [_looked_up(column, layout, align) for column in columns]
    followed = followed_dims(da, columns, layout.dims, align)
    axes = [
        Rows.of(layout, name, [m for m, along in followed.items() if along == name], align)
        for name in layout.dims
    ]
    return _assemble(columns, layout, axes, followed, align)


def _assemble(
    columns: Sequence[Column],
    layout: Layout,
    axes: Sequence[Rows],
    followed: Mapping[Margin, Hashable],
    align: Alignment,
) -> Samples:
    predictors, curves, fields = {}, {}, {}
    rows_of = {margin: axes[layout.dims.index(dim)] for margin, dim in followed.items()}
    dated = {rows.by_times(margin): rows for margin, rows in rows_of.items()}
    found_rows = for_each(list(dated), lambda margin: dated[margin].locate(margin))
    located = dict(zip(followed, found_rows.values(), strict=True))
    for column in columns:
        found = [(followed[margin], located[margin]) for margin in column.margins]
        if column.functional:
            curves[column.name] = _read_curves(column, found, layout)
        elif column.by_cell:
            fields[column.name] = _read_curves(column, found, layout)
        else:
            predictors[column.name] = _read_column(column, found, layout, axes)
    placed = layout.dim, layout.dims, layout.shape, layout.coords
    return Samples(*placed, predictors, curves, align, None, fields, tuple(c.name for c in columns))


_Found = list[tuple[Hashable, IntArray | None]]  # each margin's sample dimension, and its rows


def _read_column(column: Column, found: _Found, layout: Layout, axes: Sequence[Rows]) -> Predictor:
    align = axes[0].align
    predictor = read_predictor(column.name, align.values(column.data))
    if predictor.kind == "time" and align.period != "exact":
        predictor = replace(predictor, resolution=align.period)
    if tuple(dim for dim, _ in found) != layout.dims or any(rows is not None for _, rows in found):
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
    return curves.assign_coords(join_coords([layout.coords], set(layout.dims) & set(curves.dims)))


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


def refuse_flags(
    predictor: Predictor,
    samples: Samples | None = None,
    *,
    used: BoolArray | bool = True,
    trained_on: Sequence[float] = (),
) -> None:
    """Raise for a flag among the `used` rows, judged beside the values seen in training."""
    if predictor.kind == "label" and predictor.levels is None:
        _refuse_numbers_as_text(predictor)
    if predictor.kind != "number":
        return
    storage = predictor.storage
    own = Extremes.of(np.where(used, predictor.values, np.nan), storage)
    seen = Extremes(min(trained_on, default=np.inf), max(trained_on, default=-np.inf))
    if flag := Extremes.merged([own, seen]).flag(storage):
        (row,) = flag.place
        place = f"position {row}" if samples is None else samples.locate(row)
        raise ValueError(flag.explain(repr(predictor.name), place))


def _refuse_numbers_as_text(predictor: Predictor) -> None:
    """One flag such as "M" or "-" turns a whole column of a CSV file into text."""
    _, labels = predictor.factorized
    if len(labels) <= _MOST_DECIMAL_LEVELS:
        return
    if np.count_nonzero(pd.to_numeric(labels, errors="coerce") % 1 > 0) > _MOST_DECIMAL_LEVELS:
        raise ValueError(
            f"{predictor.name!r} holds numbers as text, so each would be a level of its own. "
            "Convert it with pd.to_numeric(..., errors='coerce'), which sets any flag to NaN. If "
            f"they are labels, pass terms={{{predictor.name!r}: hsfd.Categorical()}}."
        )
