"""The samples of a response: which dimensions hold them, and each predictor's value for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import BoolArray, IntArray, as_run
from hsfd.inputs.alignment import (
    Alignment,
    counts_cover,
    covers,
    holds_times,
    inside_periods,
    is_finer_than,
    mark_closing_stamps,
    match_labels,
)
from hsfd.inputs.labels import (
    Layout,
    as_dims,
    coords_along,
    describe_label,
    index_of,
    join_coords,
    labels_of,
    sample_dims,
)
from hsfd.inputs.predictors import (
    Column,
    Margin,
    Predictor,
    as_column,
    as_field,
    read_predictor,
    split_columns,
)
from hsfd.inputs.validity import MESSAGES, Extremes, storage_faults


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


_Labelled = xr.DataArray | Layout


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
    dim = _find_sample_dim(da, columns, align.period) if dim is None else dim
    domain = [name for name in da.dims if name not in sample_dims(da, dim)]
    if functional or any(m.dim in domain for column in columns for m in column.margins):
        columns = split(sample_dims=sample_dims(da, dim), domain=domain)
    if names is None and (fixed := [c for c in columns if c.by_cell and not c.margins]):
        raise ValueError(
            f"{fixed[0].name!r} lies along {fixed[0].data.dims[0]!r}, but the samples lie along "
            f"{dim!r}. The intercept already holds what never changes in a cell. Drop it, or "
            "correct dim=."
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
        axes = [_Rows.led([m for m in margins if m.dim == name], name, align) for name in dims]
    else:
        axes = [_Rows.led(margins, (dims or known)[-1], align)]
    dims, shape = tuple(rows.dim for rows in axes), tuple(rows.size for rows in axes)
    coords = join_coords([rows.coords for rows in axes], dims) if axes[1:] else axes[0].coords
    layout = Layout(dims if dims[1:] else dims[0], dims, shape, coords)
    return _assemble(columns, layout, axes, _followed(layout, columns, dims, align), align)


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
    followed = _followed(da, columns, layout.dims, align)
    axes = [
        _Rows.of(layout, name, [m for m, along in followed.items() if along == name], align)
        for name in layout.dims
    ]
    return _assemble(columns, layout, axes, followed, align)


def _followed(
    da: _Labelled, columns: Sequence[Column], dims: tuple[Hashable, ...], align: Alignment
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


def _assemble(
    columns: Sequence[Column],
    layout: Layout,
    axes: Sequence[_Rows],
    followed: Mapping[Margin, Hashable],
    align: Alignment,
) -> Samples:
    predictors, curves, fields = {}, {}, {}
    located = _for_each(list(followed), lambda m: axes[layout.dims.index(followed[m])].locate(m))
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


def _for_each(margins: Sequence[Margin], find: Callable[[Margin], Any]) -> dict[Margin, Any]:
    """Find something for each margin, but only once for a run of like ones."""
    found: dict[Margin, Any] = {}
    for before, margin in zip([None, *margins], margins, strict=False):
        found[margin] = found[before] if before and margin.is_like(before) else find(margin)
    return found


_Found = list[tuple[Hashable, IntArray | None]]  # each margin's sample dimension, and its rows


def _read_column(column: Column, found: _Found, layout: Layout, axes: Sequence[_Rows]) -> Predictor:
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


@dataclass(frozen=True, eq=False)
class _Rows:
    """The rows along one sample dimension, that margins are matched to."""

    dim: Hashable
    size: int
    coords: xr.Coordinates
    index: pd.Index | None
    align: Alignment
    leader: str | None = None  # the column that the labels come from, if not the response

    @classmethod
    def of(
        cls, layout: Layout, dim: Hashable, margins: Sequence[Margin], align: Alignment
    ) -> _Rows:
        """The rows of a response, along which `margins` lie."""
        size, coords = layout.sizes[dim], layout.coords
        rows = cls(dim, size, coords, align.labels(coords, dim), align)
        if dim in coords or not (labelled := [m for m in margins if _is_labelled(m, rows)]):
            return rows
        # Without labels of its own the response goes by position, but its predictors must still
        # agree. An earlier one's row numbers are labels too, if a labelled one refers to them.
        counted = counts_cover(size, labelled[0].index)
        first = next(
            m for m in margins if m is labelled[0] or (counted and m.counts_rows and m.size == size)
        )
        if first.dim in coords or first.size != size:
            return rows
        return replace(rows, index=first.index, leader=first.name)

    @classmethod
    def led(cls, margins: Sequence[Margin], dim: Hashable, align: Alignment) -> _Rows:
        """The rows of the leading margin, or one row if there is none."""
        if not margins:
            return cls(dim, 1, xr.Coordinates(), None, align)
        leader = _leading_margin(margins, dim, align.period)
        dim = dim if leader.dim is None else leader.dim
        if isinstance(leader.data, xr.DataArray):
            coords = coords_along(leader.data, [dim])
            mark_closing_stamps(coords, leader.data, align)
        elif isinstance(leader.index, pd.MultiIndex):
            coords = xr.Coordinates.from_pandas_multiindex(leader.index, str(dim))
        elif leader.index is None or (leader.counts_rows and leader.dim is None):
            coords = xr.Coordinates()
        else:
            coords = xr.Coordinates({dim: (dim, leader.index)})
        index = leader.index if dim in coords else None
        return cls(dim, leader.size, coords, index, align, leader.name)

    def describe(self, row: int) -> str:
        """One row, as a message shows it."""
        label = f"position {row}" if self.index is None else describe_label(self.index, row)
        return f"{label} along {self.dim!r}"

    def labels_for(self, margin: Margin) -> pd.Index | None:
        """The samples' labels of the kind that the margin has."""
        if margin.dim != self.dim and margin.dim in self.coords:
            # Such as a predictor on `time` for samples that are stacked (time, member) pairs.
            return self.align.labels(self.coords, margin.dim)
        return self.index

    def locate(self, margin: Margin) -> IntArray | None:
        """The margin's row for each sample; None if its rows are the samples already."""
        index = self.labels_for(margin)
        if index is not None and margin.index is not None and _is_labelled(margin, self):
            try:
                return match_labels(index, margin.index, align=self.align.period, name=margin.name)
            except ValueError as error:
                if self.leader is not None:
                    error.add_note(f"The samples here are the rows of {self.leader!r}.")
                if self.align.stamps == "end":
                    error.add_note(
                        "stamps='end' holds for axes with bounds, or else for the response. Any "
                        "other needs da.time.attrs['stamps'] = 'end'."
                    )
                raise
        if margin.size != self.size:
            raise ValueError(
                f"{margin.name!r} has length {margin.size}, but there are {self.size} samples "
                f"along {self.dim!r}. Without labels on both they match by position: give one "
                "value per sample, or label both."
            )
        return None


def _is_labelled(margin: Margin, rows: _Rows) -> bool:
    """Whether the margin's index means more than its order.

    pandas also stores real identifiers 0, 1, 2, ... as a RangeIndex. One is taken for such if the
    samples' labels all lie in it, or if it is named after a numeric coordinate of theirs.
    """
    if not margin.counts_rows:
        return margin.index is not None
    coordinate = rows.coords.variables.get(margin.dim)
    if coordinate is not None and coordinate.dtype.kind in "iuf":
        return True
    return counts_cover(margin.size, rows.labels_for(margin))


def _leading_margin(margins: Sequence[Margin], dim: Hashable, align: str) -> Margin:
    """The margin whose rows a prediction should have; the first among equals."""
    positional_sizes = {m.size for m in margins if m.index is None or m.counts_rows}
    differ = align != "exact" and not all(map(margins[0].is_like, margins))

    def claim(margin: Margin) -> tuple[bool, ...]:
        labelled = margin.index is not None and not margin.counts_rows
        return (
            labelled,
            differ and margin.index is not None and is_finer_than(margin.index, align),
            margin.size in positional_sizes,
            # A coordinate such as `da.time` is there to say which rows are wanted.
            isinstance(margin.data, xr.DataArray) and margin.data.name == margin.dim,
            margin.dim == dim,
            margin.dim is not None,
        )

    return max(margins, key=claim)


def _find_sample_dim(da: xr.DataArray, columns: Sequence[Column], align: str) -> Hashable:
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
        possible = _for_each(margins, partial(_possible_dims, da.sizes, da.coords, align=align))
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


def _dim_named_by(da: _Labelled, margin: Margin) -> Hashable | None:
    """The dimension of `da` that the margin's rows name, directly or through a coordinate."""
    if margin.dim in da.dims:
        return margin.dim
    coordinate = da.coords.variables.get(margin.dim)
    return coordinate.dims[0] if coordinate is not None and coordinate.ndim == 1 else None


def _dim_followed_by(
    da: _Labelled, margin: Margin, dims: tuple[Hashable, ...], align: str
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


def _too_many_dims(column: Column) -> ValueError:
    """The error for a column that varies over more than the samples."""
    name, dims = column.name, getattr(column.data, "dims", np.shape(column.data))
    return ValueError(
        f"{name!r} has dimensions {dims}, but needs one value per sample, or per sample and cell. "
        "Drop it, reduce it, or put it on the response's grid and dimension names. To use each "
        f"curve or field whole, pass terms={{{name!r}: hsfd.Functional()}}, "
        "LinearFunctional() or Metric()."
    )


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


def refuse_flags(
    predictor: Predictor,
    samples: Samples | None = None,
    *,
    used: BoolArray | bool = True,
    trained_on: Sequence[float] = (),
) -> None:
    """Raise for a flag among the `used` rows, judged beside the values seen in training."""
    if predictor.kind != "number":
        return
    storage = predictor.storage
    own = Extremes.of(np.where(used, predictor.values, np.nan), storage)
    seen = Extremes(min(trained_on, default=np.inf), max(trained_on, default=-np.inf))
    if flag := Extremes.merged([own, seen]).flag(storage):
        (row,) = flag.place
        place = f"position {row}" if samples is None else samples.locate(row)
        raise ValueError(flag.explain(repr(predictor.name), place))
