"""The rows along one sample dimension, and matching a column to them by label or by position."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs import times, units
from hsfd.inputs.alignment import (
    Alignment,
    counts_cover,
    holds_times,
    is_finer_than,
    is_time_axis,
    mark_closing_stamps,
    match_labels,
)
from hsfd.inputs.columns import Margin
from hsfd.inputs.labels import Layout, coords_along, describe_label, index_of
from hsfd.inputs.predictors import Predictor, read_predictor


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows along one sample dimension, that margins are matched to."""

    dim: Hashable
    size: int
    coords: xr.Coordinates
    index: pd.Index | None
    align: Alignment
    leader: str | None = None  # the column that the labels come from, if not the response

    @classmethod
    def of(cls, layout: Layout, dim: Hashable, margins: Sequence[Margin], align: Alignment) -> Rows:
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
    def led(cls, margins: Sequence[Margin], dim: Hashable, align: Alignment) -> Rows:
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
        if holds_times(margin.index) and len(dated := _dated(self.coords, self.dim)) == 1:
            return self.align.labels(self.coords, dated[0])
        return self.index

    def by_times(self, margin: Margin) -> Margin:
        """The margin labelled by an auxiliary time coordinate, if it would go by position."""
        if not isinstance(margin.data, xr.DataArray) or holds_times(margin.index):
            return margin
        own = _dated(self.coords, self.dim)
        has_labels = _is_labelled(margin, self) and self.labels_for(margin) is not None
        if not own or (has_labels and not holds_times(self.labels_for(margin))):
            return margin
        coords = margin.data.coords
        offered = _dated(coords, margin.dim)
        if shared := [name for name in offered if name in own]:
            # Forecasts of two leads share either their start or their valid time.
            name = max(shared, key=lambda k: coords.variables[k].equals(self.coords.variables[k]))
            return replace(margin, dim=name, index=self.align.labels(coords, name))
        # Along one dimension, times of two names are two things, such as issue and delivery.
        if margin.dim != self.dim and len(offered) == len(own) == 1:
            return replace(margin, dim=own[0], index=self.align.labels(coords, offered[0]))
        return margin

    def locate(self, margin: Margin) -> IntArray | None:
        """The margin's row for each sample; None if its rows are the samples already."""
        index = self.labels_for(margin)
        if index is not None and margin.index is not None and _is_labelled(margin, self):
            self._require_same_origin(margin)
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

    def _require_same_origin(self, margin: Margin) -> None:
        """Refuse times that were left as numbers, and count from different dates."""
        own = self.coords.variables.get(margin.dim if margin.dim in self.coords else self.dim)
        counted = units.of(own) if own is not None and own.dtype.kind in "iuf" else None
        if " since " not in (counted or ""):
            return
        given = units.of(margin.data[margin.dim]) if isinstance(margin.data, xr.DataArray) else None
        if not units.agree(counted, given):
            raise ValueError(
                f"The samples are labelled in {counted!r}, but {margin.name!r} in {given!r}. "
                "Convert both to dates, as with xr.decode_cf."
            )


def _dated(coords: xr.Coordinates, dim: Hashable) -> list[Hashable]:
    """Name the times along `dim`: its index, else other coordinates, as in WRF and NEMO files."""
    if holds_times(index_of(coords, dim)):
        return [dim]
    along = [name for name, variable in coords.variables.items() if variable.dims == (dim,)]
    return [name for name in along if is_time_axis(coords[name])]


def require_same_rows(column: Predictor, layout: Layout) -> None:
    """Refuse a table's column that is named like the samples' labels, but has other rows' labels.

    Stamps may differ by less than a step, as a month's first day does from its middle.
    """
    coordinate = layout.coords.variables[column.name]
    labels = read_predictor(column.name, coordinate).take(layout.positions(coordinate.dims))
    own, given = labels.values, column.values
    if column.kind == labels.kind == "time":
        calendar = times.calendar_of(own)
        own, given = times.to_days(own, calendar), times.to_days(given, calendar)
        steps = np.diff(np.unique(own[~labels.missing]))
        differs = np.abs(own - given) > 0.999 * (np.median(steps) if steps.size else np.inf)
    elif column.kind == labels.kind and pd.Index(own).isin(given).mean() > 0.5:
        differs = (own != given) & ~column.missing
    else:
        return  # Another quantity of that name, such as years counted from the first.
    if differs.any():
        raise ValueError(
            f"The column {column.name!r} of X disagrees with the samples' labels, first at "
            f"{layout.locate(int(differs.argmax()))}, and a column does not match rows. Match by "
            f"it with X.set_index({column.name!r}), adding drop=False if it is a predictor too, or "
            "rename it if it is something else."
        )


def _is_labelled(margin: Margin, rows: Rows) -> bool:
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
