"""Which period of time a stamp stands for, where samples match by day, month or year."""

from __future__ import annotations

import datetime as dt
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs import times
from hsfd.inputs.columns import (
    Column,
)
from hsfd.inputs.labels import (
    ALIGNMENTS,
    identical,
    index_of,
    is_finer_than,
)
from hsfd.inputs.predictors import read_predictor

Stamps: TypeAlias = Literal["start", "end"]

_MOMENT = dt.timedelta(seconds=1)


@dataclass(frozen=True)
class Alignment:
    """How times are matched.

    Attributes
    ----------
    period, stamps
        The options ``align`` and ``stamps`` of ``fit``.
    scope
        The time axes that ``stamps="end"`` holds for. An axis is *ambiguous* if it has bounds and
        all its stamps lie on the edge between two periods, as 1 February does for monthly means.
    unbounded
        Whether ``stamps="end"`` was given for a training response without bounds, and for nothing
        else that it could be meant for. None until the training data are seen.
    closing
        If so, the stamps of the response and of the predictors that are times.
    """

    period: str = "exact"
    stamps: str | None = None
    unbounded: bool | None = None
    scope: Literal["ambiguous", "bounded"] = "ambiguous"
    closing: tuple[pd.Index, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        """Refuse unknown options."""
        if self.period not in ALIGNMENTS:
            raise ValueError(f"align must be one of {ALIGNMENTS}, not {self.period!r}.")
        _checked_stamps(self.stamps)

    @classmethod
    def of(cls, align: Alignment | str) -> Alignment:
        """Accept a bare period, such as ``"month"``, in place of an alignment."""
        return align if isinstance(align, cls) else cls(str(align))

    def among(self, columns: Sequence[Column], response: xr.DataArray | None = None) -> Alignment:
        """Set the scope for these inputs.

        If none has an ambiguous axis, ``stamps="end"`` must be meant for axes with finer steps than
        the period, such as hourly means matched by day, or for a response that has lost its bounds.
        """
        if self.stamps != "end" or self.period == "exact":
            return self
        arrays, own = [column.data for column in columns], _time_axes([response])
        axes, unbounded = own + _time_axes(arrays), self.unbounded
        is_ambiguous = any(map(self._is_ambiguous, axes))
        if unbounded is None:
            is_marked = any("stamps" in axis.attrs for axis in axes)
            unbounded = not (is_ambiguous or is_marked or any(map(_has_bounds, own)))
        closing = tuple(map(_stamps, [*own, *filter(_is_time_axis, arrays)])) if unbounded else ()
        for axis in _time_axes(array for array in arrays if not _is_time_axis(array)):
            is_bare = not (_has_bounds(axis) or "stamps" in axis.attrs)
            if is_bare and _is_among(axis, closing) and self._lies_on_edges(axis):
                raise ValueError(
                    f"stamps='end' holds for the response, but a predictor has the same stamps "
                    f"along {axis.name!r}, and no bounds to tell if it holds for that too. Say so "
                    f"for each, as in da[{axis.name!r}].attrs['stamps'] = 'end'."
                )
        scope: Any = "ambiguous" if is_ambiguous else "bounded"
        return replace(self, unbounded=unbounded, scope=scope, closing=closing)

    def ends(self, axis: Any) -> bool:
        """Whether each stamp of an axis closes its interval, so that it may lie in the next period.

        Raises
        ------
        ValueError
            If that matters to every stamp, and nothing tells.
        """
        if self.period == "exact" or not _is_time_axis(axis):
            return False
        stamps = stated_stamps(axis, self.stamps)
        if "stamps" in axis.attrs or (self.scope == "bounded" and _has_bounds(axis)):
            return stamps == "end"
        if self.unbounded and not _has_bounds(axis):
            return _is_among(axis, self.closing) or is_finer_than(_stamps(axis), self.period)
        if not self._is_ambiguous(axis):
            return False
        if stamps is None:
            raise ValueError(
                f"{axis.name!r} has bounds, and all its stamps lie on the edge between two "
                f"{self.period}s, so each may stand for either. Compare them with the bounds, and "
                "fit with stamps='start' or stamps='end'; or say so for this axis alone, as in "
                f"da[{axis.name!r}].attrs['stamps'] = 'end'."
            )
        return stamps == "end"

    def labels(self, coords: xr.Coordinates, name: Hashable) -> pd.Index | None:
        """The labels in a 1-D coordinate, with each time inside the period that it stands for."""
        index = index_of(coords, name)
        if index is None or self.period == "exact":
            return index
        if isinstance(index, pd.MultiIndex):
            for place, level in enumerate(index.names):
                if self.ends(coords.get(level)):
                    index = index.set_levels(_earlier(index.levels[place]), level=place)
            return index
        return _earlier(index) if self.ends(coords[name]) else index

    def values(self, column: Any) -> Any:
        """A column's values, with each time inside the period that it stands for."""
        if not self.ends(column):
            return column
        return xr.DataArray(_earlier(_stamps(column)), attrs=column.attrs)

    def _is_ambiguous(self, axis: xr.DataArray) -> bool:
        return _has_bounds(axis) and self._lies_on_edges(axis)

    def _lies_on_edges(self, axis: xr.DataArray) -> bool:
        stamps = read_predictor(str(axis.name), axis)
        clock = times.local_clock(stamps.values[~stamps.missing], stamps.timezone)
        if not clock.size or times.day_and_clock(clock)[1].any():
            return False
        return bool((times.own_days(clock) == times.period_spans(clock, self.period)[0]).all())


def mark_closing_stamps(
    coords: xr.Coordinates, source: xr.DataArray, align: Alignment
) -> xr.Coordinates:
    """Mark stamps that close their intervals: results lose the bounds, and must be read alike."""
    for name, variable in coords.variables.items():
        if align.period != "exact" and align.ends(source[name]):
            variable.attrs["stamps"] = "end"
    return coords


def inside_periods(column: Column, align: Alignment) -> Column:
    """The column with each time label inside the period that it stands for."""
    if not isinstance(column.data, xr.DataArray) or align.period == "exact":
        return column
    coords = column.data.coords
    margins = tuple(replace(m, index=align.labels(coords, m.dim)) for m in column.margins)
    return replace(column, margins=margins)


def stated_stamps(axis: xr.DataArray, given: str | None) -> str | None:
    """Which end of their intervals the stamps mark: the axis's attribute, else as `given`."""
    return _checked_stamps(axis.attrs.get("stamps", given))


def _checked_stamps(stamps: str | None) -> str | None:
    if stamps not in (None, *get_args(Stamps)):
        raise ValueError(f"stamps must be 'start' or 'end', not {stamps!r}.")
    return stamps


def _has_bounds(axis: xr.DataArray) -> bool:
    return "bounds" in axis.attrs or "bounds" in axis.encoding  # after decode_coords="all"


def _is_time_axis(axis: Any) -> bool:
    if not isinstance(axis, xr.DataArray) or axis.ndim > 1:
        return False
    if axis.dtype != object:
        return axis.dtype.kind == "M"
    labels = _stamps(axis)
    return isinstance(labels, pd.DatetimeIndex) or times.is_time(labels[:1].to_numpy())


def _time_axes(arrays: Iterable[Any]) -> list[xr.DataArray]:
    found = (da.coords.values() for da in arrays if isinstance(da, xr.DataArray))
    return [axis for coords in found for axis in coords if _is_time_axis(axis)]


def _is_among(axis: xr.DataArray, others: Iterable[pd.Index]) -> bool:
    return any(identical(_stamps(axis), stamps) for stamps in others)


def _stamps(axis: xr.DataArray) -> pd.Index:
    return axis.to_index() if axis.ndim else pd.Index(np.ravel(axis.values))


def _earlier(stamps: Any) -> Any:
    """Move stamps that close their intervals a moment back, to lie inside them."""
    if isinstance(stamps, pd.DatetimeIndex):
        return stamps - _MOMENT
    return pd.Index([t if pd.isna(t) else t - _MOMENT for t in stamps], name=stamps.name)
