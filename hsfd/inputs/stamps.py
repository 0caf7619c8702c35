"""The day, month or year that a time stamp stands for."""

from __future__ import annotations

import datetime as dt
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs import times
from hsfd.inputs.coordinates import index_of
from hsfd.inputs.predictors import read_predictor

Align: TypeAlias = Literal["exact", "day", "month", "year"]
Stamps: TypeAlias = Literal["start", "end"]
ALIGNMENTS: tuple[str, ...] = get_args(Align)

_MOMENT = dt.timedelta(seconds=1)


def stated_stamps(axis: xr.DataArray, given: str | None) -> str | None:
    """Which end of their intervals an axis's stamps mark: by its own word, else as given."""
    return _checked(axis.attrs.get("stamps", given))


@dataclass(frozen=True)
class Alignment:
    """How times are matched.

    Attributes
    ----------
    period, stamps
        The options ``align`` and ``stamps`` of ``fit``.
    scope
        The axes that ``stamps="end"`` holds for: the ambiguous ones, else any that have bounds.
    """

    period: str = "exact"
    stamps: str | None = None
    scope: Literal["ambiguous", "bounded", "none"] = "ambiguous"

    def __post_init__(self) -> None:
        """Refuse unknown options."""
        if self.period not in ALIGNMENTS:
            raise ValueError(f"align must be one of {ALIGNMENTS}, not {self.period!r}.")
        _checked(self.stamps)

    @classmethod
    def of(cls, align: Alignment | str) -> Alignment:
        """Take a period alone for an alignment."""
        return align if isinstance(align, cls) else cls(str(align))

    def among(self, arrays: Iterable[Any]) -> Alignment:
        """Settle the scope. If no axis is ambiguous, `stamps` must mean finer ones, as hours."""
        if self.stamps != "end" or self.period == "exact":
            return self
        found = (da.coords.values() for da in arrays if isinstance(da, xr.DataArray))
        axes = [axis for coords in found for axis in coords if _is_time_axis(axis)]
        if any(map(self._is_ambiguous, axes)):
            return replace(self, scope="ambiguous")
        described = any(_has_bounds(axis) or "stamps" in axis.attrs for axis in axes)
        return replace(self, scope="bounded" if described else "none")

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
        """A column's values, likewise."""
        if not self.ends(column):
            return column
        return xr.DataArray(_earlier(_stamps(column)), attrs=column.attrs)

    def _is_ambiguous(self, axis: xr.DataArray) -> bool:
        if not _has_bounds(axis):
            return False
        stamps = read_predictor(str(axis.name), axis)
        clock = times.local_clock(stamps.values[~stamps.missing], stamps.timezone)
        if not clock.size or times.day_and_clock(clock)[1].any():
            return False
        return bool((times.own_days(clock) == times.period_spans(clock, self.period)[0]).all())


def _checked(stamps: str | None) -> str | None:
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


def _stamps(axis: xr.DataArray) -> pd.Index:
    return axis.to_index() if axis.ndim else pd.Index(np.ravel(axis.values))


def _earlier(stamps: Any) -> Any:
    if isinstance(stamps, pd.DatetimeIndex):
        return stamps - _MOMENT
    return pd.Index([t if pd.isna(t) else t - _MOMENT for t in stamps], name=stamps.name)
