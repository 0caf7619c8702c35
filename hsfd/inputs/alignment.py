"""Finding each sample's row by its label, or by the day, month or year that a stamp stands for."""

from __future__ import annotations

import datetime as dt
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs import times
from hsfd.inputs.columns import Column
from hsfd.inputs.labels import describe_label, identical, index_of
from hsfd.inputs.predictors import Predictor, read_predictor

_NO_ROW, _SEVERAL_ROWS = -1, -2

_BY_POSITION = "pass its values alone (.to_numpy()) to match by position"

_WINTER = (
    " Under align='year' a winter mean stamped in December goes with the year in which that winter "
    "began. To pair it with the next, move its stamps forward by a month first."
)

Align: TypeAlias = Literal["exact", "day", "month", "year"]
Stamps: TypeAlias = Literal["start", "end"]

ALIGNMENTS: tuple[str, ...] = get_args(Align)

_MOMENT = dt.timedelta(seconds=1)


@dataclass(frozen=True)
class Alignment:
    """How times are matched: by the options ``align``, here `period`, and ``stamps`` of ``fit``.

    An axis is *ambiguous* if it has bounds and all its stamps lie on the edge between two periods,
    as 1 February does for monthly means.
    """

    period: str = "exact"
    stamps: str | None = None
    # Whether stamps="end" was given for a training response without bounds, and for nothing else
    # that it could be meant for. None until the training data are seen.
    unbounded: bool | None = None
    scope: Literal["ambiguous", "bounded"] = "ambiguous"  # the axes that stamps="end" holds for
    # If `unbounded`, the stamps of the response and of the predictors that are times.
    closing: tuple[pd.Index, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        """Refuse unknown options."""
        if self.period not in ALIGNMENTS:
            raise ValueError(f"align must be one of {ALIGNMENTS}, not {self.period!r}.")
        checked_stamps(self.stamps)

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
        arrays, own = [column.data for column in columns], time_axes(response)
        axes, unbounded = own + time_axes(*arrays), self.unbounded
        is_ambiguous = any(map(self._is_ambiguous, axes))
        if unbounded is None:
            is_marked = any("stamps" in axis.attrs for axis in axes)
            unbounded = not (is_ambiguous or is_marked or any(map(_has_bounds, own)))
        closing = tuple(map(_stamps, [*own, *filter(is_time_axis, arrays)])) if unbounded else ()
        for axis in time_axes(*filterfalse(is_time_axis, arrays)):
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
        """Whether an axis's stamps close their intervals, and so may lie in the next period."""
        if self.period == "exact" or not is_time_axis(axis):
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
        return _begin_periods(read_predictor(str(axis.name), axis), self.period)


def _begin_periods(stamps: Predictor, period: str) -> bool:
    """Whether every stamp is the first moment of a day, month or year on its own clock."""
    clock = times.local_clock(stamps.values[~stamps.missing], stamps.timezone)
    if not clock.size or times.day_and_clock(clock)[1].any():
        return False
    return bool((times.own_days(clock) == times.period_spans(clock, period)[0]).all())


def mark_closing_stamps(coords: xr.Coordinates, source: xr.DataArray, align: Alignment) -> None:
    """Mark stamps that close their intervals: results lose the bounds, and must be read alike."""
    for name, variable in coords.variables.items():
        if align.period != "exact" and align.ends(source[name]):
            variable.attrs["stamps"] = "end"


def inside_periods(column: Column, align: Alignment) -> Column:
    """The column with each time label inside the period that it stands for."""
    if not isinstance(column.data, xr.DataArray) or align.period == "exact":
        return column
    coords = column.data.coords
    margins = tuple(replace(m, index=align.labels(coords, m.dim)) for m in column.margins)
    return replace(column, margins=margins)


def stated_stamps(axis: xr.DataArray, given: str | None) -> str | None:
    """Which end of their intervals the stamps mark: the axis's attribute, else as `given`."""
    return checked_stamps(axis.attrs.get("stamps", given))


def checked_stamps(stamps: str | None) -> str | None:
    """Refuse an unknown ``stamps=``."""
    if stamps not in (None, *get_args(Stamps)):
        raise ValueError(f"stamps must be 'start' or 'end', not {stamps!r}.")
    return stamps


def _has_bounds(axis: xr.DataArray) -> bool:
    return "bounds" in axis.attrs or "bounds" in axis.encoding  # after decode_coords="all"


def is_time_axis(axis: Any) -> bool:
    """Whether it is a DataArray of times, along one dimension or none."""
    if not isinstance(axis, xr.DataArray) or axis.ndim > 1:
        return False
    if axis.dtype != object:
        return axis.dtype.kind == "M"
    labels = _stamps(axis)
    return isinstance(labels, pd.DatetimeIndex) or times.is_time(labels[:1].to_numpy())


def time_axes(*sources: Any) -> list[xr.DataArray]:
    """The coordinates of some xarray objects that hold times, along one dimension or none."""
    found = (s.coords for s in sources if isinstance(s, xr.DataArray | xr.Dataset))
    return [axis for coords in found for axis in coords.values() if is_time_axis(axis)]


def _is_among(axis: xr.DataArray, others: Iterable[pd.Index]) -> bool:
    return any(identical(_stamps(axis), stamps) for stamps in others)


def _stamps(axis: xr.DataArray) -> pd.Index:
    return axis.to_index() if axis.ndim else pd.Index(np.ravel(axis.values))


def _earlier(stamps: Any) -> Any:
    """Move stamps that close their intervals a moment back, to lie inside them."""
    if isinstance(stamps, pd.DatetimeIndex):
        return stamps - _MOMENT
    return pd.Index([t if pd.isna(t) else t - _MOMENT for t in stamps], name=stamps.name)


def match_labels(samples: pd.Index, labels: pd.Index, *, align: str, name: str) -> IntArray | None:
    """The position in `labels` of each sample, or None if the two are identical."""
    if identical(samples, labels):
        return None
    for wanted, offered in _paired_levels(samples, labels):
        _check_zones(wanted, offered, align, name)
    rows = _find_rows(samples, labels, align)
    if (rows < 0).any():
        raise ValueError(_explain(samples, labels, rows, align, name))
    return rows


def covers(labels: pd.Index, samples: pd.Index, align: str) -> bool:
    """Whether every sample has exactly one row in `labels`."""
    return identical(samples, labels) or bool((_find_rows(samples, labels, align) >= 0).all())


def counts_cover(count: int, samples: pd.Index | None) -> bool:
    """Whether the samples' labels are all integers from 0 to below `count`."""
    if samples is None or samples.inferred_type != "integer" or samples.hasnans:
        return False
    return bool(((samples >= 0) & (samples < count)).all())


def holds_times(labels: pd.Index | None) -> bool:
    """Whether there are labels, and they are dates of any kind."""
    if labels is None:
        return False
    is_date = labels.inferred_type in ("datetime64", "datetime", "date", "period")
    return is_date or (labels.dtype.kind in ("M", "O") and times.is_time(labels[:1].to_numpy()))


def is_finer_than(labels: pd.Index, align: str) -> bool:
    """Whether several of the labels fall in one day, month or year."""
    stamps = None if align == "exact" else _as_times(labels)
    return stamps is not None and not _time_keys(stamps, align, stamps.timezone).is_unique


def _check_zones(samples: pd.Index, labels: pd.Index, align: str, name: str) -> None:
    if all(isinstance(i.dtype, np.dtype) and i.dtype != object for i in (samples, labels)):
        return  # NumPy's own types have no zones
    zones = {}
    for side, index in ("the samples", samples), (repr(name), labels):
        # A date or a period is no instant: it is the same on every clock.
        is_span = align != "exact" and index.inferred_type in ("date", "period")
        if not is_span and (stamps := _as_times(index[:1])) is not None:
            zones[side] = stamps.timezone
    if len(set(map(bool, zones.values()))) > 1:
        naive, zoned = sorted(zones, key=lambda side: bool(zones[side]))
        raise times.mixed_zones(f"The times of {zoned}", f"the times of {naive}", zones[zoned])


def _paired_levels(samples: pd.Index, labels: pd.Index) -> list[tuple[pd.Index, pd.Index]]:
    """The levels of two indexes, which pair up by name if they can, else in order."""
    if samples.nlevels != labels.nlevels:
        return []
    by_name = None not in samples.names and set(samples.names) == set(labels.names)
    order = map(list(labels.names).index, samples.names) if by_name else range(labels.nlevels)
    return [(samples.get_level_values(i), labels.get_level_values(j)) for i, j in enumerate(order)]


def _find_rows(samples: pd.Index, labels: pd.Index, align: str) -> IntArray:
    """Each sample's position in `labels`, or _NO_ROW or _SEVERAL_ROWS."""
    keys = _comparable_keys(samples, labels, align)
    if keys is None or labels.empty:
        return np.full(len(samples), _NO_ROW)
    wanted, offered = keys
    if wanted.equals(offered) and (align == "exact" or offered.is_unique):
        return np.arange(len(samples))
    if offered.dtype == wanted.dtype == np.int64 and (offered[1:] > offered[:-1]).all():
        rows = np.searchsorted(offered.values[:-1], wanted)  # faster than hashing, as for times
        return np.where(offered.values[rows] == wanted.values, rows, _NO_ROW)
    if offered.is_unique:
        return offered.get_indexer(wanted)
    first = np.flatnonzero(~offered.duplicated())
    answers = np.where(offered.duplicated(keep=False)[first], _SEVERAL_ROWS, first)
    rows = np.append(answers, _NO_ROW)[offered[first].get_indexer(wanted)]
    if align != "exact" and (rows == _SEVERAL_ROWS).any():
        # Within the periods that hold samples the two indexes may be the same, as when a daily
        # predictor stands beside a monthly one and the samples are some of its years.
        exact = _find_rows(samples, labels, "exact")
        if (exact >= 0).all() and len(pd.unique(exact)) == offered.isin(wanted).sum():
            return exact
    return rows


def _comparable_keys(
    samples: pd.Index, labels: pd.Index, align: str
) -> tuple[pd.Index, pd.Index] | None:
    """Both indexes in a form in which equal means matched; None if nothing could match."""
    if samples.nlevels != labels.nlevels:
        return None
    if samples.nlevels > 1:
        levels = [_comparable_keys(*pair, align) for pair in _paired_levels(samples, labels)]
        if not all(levels):
            return None
        own, other = zip(*filter(None, levels), strict=True)
        return pd.MultiIndex.from_arrays(own), pd.MultiIndex.from_arrays(other)
    sample_times, label_times = _as_times(samples), _as_times(labels)
    if sample_times is None and label_times is None:
        dtypes = samples.dtype, labels.dtype
        if np.dtype("float32") in dtypes and all(dtype.kind == "f" for dtype in dtypes):
            return samples.astype(np.float32), labels.astype(np.float32)
        return _as_text(samples), _as_text(labels)
    if sample_times is None or label_times is None:
        wanted, offered = _years(samples, sample_times), _years(labels, label_times)
        return None if align != "year" or wanted is None or offered is None else (wanted, offered)
    calendars = (times.calendar_of(stamps.values) for stamps in (sample_times, label_times))
    if align == "exact" and not times.same_day_count(*calendars):
        return None
    sample_keys = _time_keys(sample_times, align, _clock_for(sample_times, label_times, align))
    return sample_keys, _time_keys(label_times, align, label_times.timezone)


def _clock_for(samples: Predictor, labels: Predictor, align: str) -> str | None:
    """The zone in which to date the samples: the predictor's, unless they name whole periods.

    A daily mean stamped at midnight in Berlin is that date's, though in UTC it is the day before.
    """
    own = samples.timezone
    if align == "exact" or own is None or labels.timezone in (None, own):
        return own
    names_periods = own != times.SEVERAL_ZONES and _begin_periods(samples, align)
    return own if names_periods else labels.timezone


def _as_text(labels: pd.Index) -> pd.Index:
    """Decode bytes, as which xarray opens the names in a netCDF-3 file."""
    return labels.str.decode("utf-8", "replace") if labels.inferred_type == "bytes" else labels


def _as_times(labels: pd.Index) -> Predictor | None:
    """The labels as times, or None if they are something else."""
    return read_predictor(str(labels.name), labels) if holds_times(labels) else None


def _time_keys(stamps: Predictor, align: str, zone: str | None) -> pd.Index:
    """One integer per instant, or per day, month or year on the clock of `zone`."""
    keys, present = np.full(stamps.values.shape, np.iinfo(np.int64).min), ~stamps.missing
    if align == "exact":
        days, clock = times.day_and_clock(stamps.values[present])
        keys[present] = days * times.MICROSECONDS_PER_DAY + clock
    else:
        year, month, day = times.date_parts(times.local_clock(stamps.values[present], zone))
        keys[present] = year * 10_000 + month * 100 * (align != "year") + day * (align == "day")
    return pd.Index(keys, copy=False)


def _years(labels: pd.Index, stamps: Predictor | None) -> pd.Index | None:
    """The years of times; whole numbers are taken for years, as `groupby` leaves them."""
    if stamps is not None:
        return _time_keys(stamps, "year", stamps.timezone) // 10_000
    is_whole = labels.dtype.kind in "iuf" and not (labels.to_numpy() % 1).any()
    return labels if is_whole else None


def _explain(samples: pd.Index, labels: pd.Index, rows: IntArray, align: str, name: str) -> str:
    """Say which sample failed first, and what would match it."""
    first = int(np.argmax(rows < 0))
    sample = describe_label(samples, first)
    count = f"{np.count_nonzero(rows == rows[first])} of {len(samples)} samples"
    several = rows[first] == _SEVERAL_ROWS
    problem = f"{name!r} has {'several rows' if several else 'no row'} for the sample {sample}"
    problem += f" ({count})." if align == "exact" else f" at align={align!r} ({count})."
    for other in ALIGNMENTS:
        # Matching several rows exactly would take each period's first instant for all of it.
        if other != align and not (several and other == "exact") and covers(labels, samples, other):
            advice = f"{problem} Pass align={other!r}, under which every sample has one row."
            return advice + _WINTER * (other == "year")
    if several:
        unit = "label" if align == "exact" else align
        return f"{problem} Reduce it to one row per {unit}, by averaging or dropping duplicates."
    if labels.empty:
        return f"{problem} It is empty; give it a row for each sample."
    problem += f" Its labels run from {describe_label(labels, 0)} to {describe_label(labels, -1)}."
    if holds_times(samples) and labels.inferred_type == "string":
        return f"{problem} They are strings, not times: convert them with pd.to_datetime."
    if holds_times(labels) and samples.inferred_type == "string":
        return f"{problem} The samples are strings, not times: convert them with pd.to_datetime."
    if samples.nlevels != labels.nlevels or holds_times(samples) != holds_times(labels):
        return f"{problem} Label it like the samples, or {_BY_POSITION}."
    calendars = times.calendar_of(labels), times.calendar_of(samples)
    if not times.same_day_count(*calendars):
        problem += " Its calendar is {}, the samples' {}.".format(*calendars)
    if align == "exact" and holds_times(samples):
        problem += " To match times by period, pass align='day', 'month' or 'year'."
        problem += " Round any that are a little off, as with .dt.round('s')."
    return f"{problem} Select the samples that it covers, extend it, or {_BY_POSITION}."
