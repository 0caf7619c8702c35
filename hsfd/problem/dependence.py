"""How samples depend on each other: in any way within a unit, and serially between dates.

Summing over a date before allowing for serial correlation needs no knowledge of the runs, and
covers members that share their weather as well as those that do not (Driscoll and Kraay 1998).
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.inputs import times
from hsfd.inputs.labels import index_of
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.inputs.samples import Samples
from hsfd.messages import counted
from hsfd.sbf.tabulation import summation

DEFAULT_FOLDS = 10

_YEARS = 1000, 3000


@dataclass(frozen=True, eq=False)
class Units:
    """The dates, groups or single samples into which the samples in use fall.

    Attributes
    ----------
    of_sample
        ``(n,)``: each sample's unit, counted in time order. No unit is empty.
    steps
        ``(count,)``: each unit's place in time, in whole typical steps. Neighbours are 1 apart,
        and the two sides of a break further. None for groups, which are independent.
    days
        ``(count,)``: each unit's date, if it has one in a calendar.
    """

    kind: Literal["date", "group", "sample"]
    of_sample: IntArray
    steps: IntArray | None
    days: FloatArray | None = None

    @classmethod
    def of(cls, samples: Samples, rows: IntArray) -> Self:
        """Find the units of the samples at `rows`: their groups if given, or else their dates."""
        if samples.groups is None:
            return cls.in_time(samples, rows)
        if (missing := samples.groups.missing[rows]).any():
            place = samples.locate(rows[missing.argmax()])
            raise ValueError(f"groups has no label at {place}. Give every sample a group.")
        return cls.grouped(samples.groups.values[rows])

    @classmethod
    def in_time(cls, samples: Samples, rows: IntArray) -> Self:
        """Date the samples at `rows`, whatever their groups. No name plays a part in this."""
        for clocks in _calendars(samples):
            # The range is NaN if any sample lacks a date.
            found = [cls.dated(days[rows], days=True) for days in clocks if np.ptp(days[rows]) > 0]
            if found:
                return max(found, key=lambda units: units.count)
        time = _undated_time(samples, rows)
        return cls.ordered(len(rows)) if time is None else cls.dated(time)

    @classmethod
    def dated(cls, time: FloatArray, *, days: bool = False) -> Self:
        """Put samples of equal `time` together. It is a number of `days`, or on any other scale."""
        distinct, of_sample = np.unique(time, return_inverse=True)
        return cls("date", of_sample, _in_steps(distinct), distinct if days else None)

    @classmethod
    def grouped(cls, labels: np.ndarray) -> Self:
        """Put samples of equal label together."""
        return cls("group", pd.factorize(labels, sort=True)[0], None)

    @classmethod
    def ordered(cls, count: int) -> Self:
        """Make each sample a unit, in the given order."""
        return cls("sample", np.arange(count), np.arange(count))

    def __str__(self) -> str:
        """Count the units, as in "730 dates"."""
        return counted(self.count, self.kind)

    @cached_property
    def sizes(self) -> IntArray:
        """``(count,)``: the number of samples in each unit."""
        return np.bincount(self.of_sample)

    @property
    def count(self) -> int:
        """The number of units."""
        return len(self.sizes)

    @cached_property
    def order(self) -> IntArray:
        """``(n,)``: the samples' positions, unit by unit."""
        return np.argsort(self.of_sample, kind="stable")

    def take(self, kept: IntArray | BoolArray) -> Self:
        """Return the units of some of the samples. A date that loses them all leaves a break."""
        left, of_sample = np.unique(self.of_sample[kept], return_inverse=True)
        steps = None if self.steps is None else self.steps[left]
        days = None if self.days is None else self.days[left]
        return type(self)(self.kind, of_sample, steps, days)

    @cached_property
    def _is_in_order(self) -> bool:
        return bool((np.diff(self.of_sample) >= 0).all())

    @cached_property
    def _summation(self) -> Any:
        return summation(self.of_sample, np.ones(len(self.of_sample)), self.count)

    def sum(self, values: FloatArray) -> FloatArray:
        """Add values ``(n, ...)`` within each unit, giving ``(count, ...)``. It may be no copy."""
        if self.count < len(values) and values.ndim == 2 and values.dtype == float:
            return np.asarray(self._summation @ values)
        values = values if self._is_in_order else values[self.order]
        if self.count == len(values):
            return values
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes)

    @property
    def _is_unbroken(self) -> bool:
        return self.steps is not None and bool(self.steps[-1] - self.steps[0] < len(self.steps))

    def pairs(self, lag: int) -> tuple[IntArray, IntArray]:
        """Return the earlier and the later of all units that are exactly `lag` steps apart."""
        steps = np.arange(0) if self.steps is None else self.steps
        if self._is_unbroken:
            return np.arange(len(steps) - lag), np.arange(lag, len(steps))
        later = np.searchsorted(steps, steps + lag).clip(max=len(steps) - 1)
        earlier = np.flatnonzero(steps[later] == steps + lag)
        return earlier, later[earlier]

    def autocorrelation(self, sums: FloatArray, lag: int = 1) -> float:
        """Return the correlation at `lag` of centred values ``(count, ...)``, pooled over columns.

        It is 0 if no units are that far apart.
        """
        earlier, later = sums[: max(len(sums) - lag, 0)], sums[lag:]
        if not self._is_unbroken:
            earlier, later = (sums.take(side, axis=0) for side in self.pairs(lag))
        scale = math.sqrt(np.vdot(earlier, earlier)) * math.sqrt(np.vdot(later, later))
        return float(np.vdot(earlier, later) / scale) if scale > 0 else 0.0

    def block_length(self, rho: float) -> int:
        """Return about three correlation times of an AR(1), leaving two blocks for each fold.

        Through its two edges such a block shares about a sixth of its noise's long-run variance
        with the rest. Shorter ones share more, and reward fitting that noise.
        """
        rho = min(max(rho, 0.0), 1 - 1 / self.count)
        return max(min(round(1 + 6 * rho / (1 - rho)), self.count // (2 * DEFAULT_FOLDS)), 1)

    def folds(self, length: int, seed: int) -> IntArray:
        """Give each sample a fold: blocks of `length` units, dealt in rounds, each at random.

        Each fold then spans the whole record, and no cycle in the data can line up with the folds.
        """
        length = 1 if self.steps is None else length
        blocks = math.ceil(self.count / length)
        rounds = np.tile(
            np.arange(min(DEFAULT_FOLDS, blocks)), (math.ceil(blocks / DEFAULT_FOLDS), 1)
        )
        dealt = np.random.default_rng(seed).permuted(rounds, axis=1).ravel()
        return dealt[self.of_sample // length]


def padding(samples: Samples, empty: BoolArray) -> BoolArray:
    """Tell which of the `empty` samples only pad a run out to the dates of the others."""
    if len(samples.dims) == 1 or not empty.any():
        return np.zeros_like(empty)
    dates = Units.in_time(samples, np.arange(samples.size)).of_sample.reshape(samples.shape)
    axis = int(np.argmax([np.ptp(dates, axis).max() for axis in range(dates.ndim)]))
    seen = np.cumsum(~empty.reshape(samples.shape), axis)
    return empty & ((seen == 0) | (seen == seen.max(axis, keepdims=True))).ravel()


def _in_steps(time: FloatArray) -> IntArray:
    """Round increasing times to typical steps, so that months and years count as regular."""
    gaps = np.diff(time)
    if len(gaps):
        median = np.sort(gaps)[(len(gaps) - 1) // 2]
        gaps = gaps / gaps[np.rint(gaps / median) == 1].mean()
    return np.append(0, np.rint(gaps).clip(1, 2**31).astype(np.intp).cumsum())


def _calendars(samples: Samples) -> Iterator[list[FloatArray]]:
    """Yield the samples' days by their indexes, by their other coordinates, and by predictors."""
    coords = samples.coords
    dated = [name for name, values in coords.variables.items() if _holds_dates(values)]
    for is_index in (True, False):
        names = [name for name in dated if (name in coords.xindexes) == is_index]
        yield [_coordinate(samples, name) for name in names]
    yield [_as_numbers(column) for column in samples.predictors.values() if column.kind == "time"]


def _undated_time(samples: Samples, rows: IntArray) -> FloatArray | None:
    """Find what stands for time without a calendar: years, or one of several sample axes."""
    coords = samples.coords
    numeric = [name for name, values in coords.variables.items() if values.dtype.kind in "iuf"]
    years = list(filter(_are_years, (_coordinate(samples, name)[rows] for name in numeric)))
    if years:
        return max(years, key=np.ptp)
    axes = [name for dim in samples.dims for name in _levels(index_of(coords, dim)) or [dim]]
    if len(axes) == 1:
        return None

    def claim(name: Hashable) -> tuple[bool, bool, bool, int]:
        _, first, unit = np.unique(_coordinate(samples, name)[rows], True, True)
        columns = (column.values[rows] for column in samples.predictors.values())
        # Samples that share a predictor's value are the ones that must not pass for independent.
        followed = any((values[first][unit] == values).all() for values in columns)
        is_counted = name in numeric or name not in coords
        return len(first) >= DEFAULT_FOLDS, followed, is_counted, len(first)

    time = _coordinate(samples, max(axes, key=claim))[rows]
    return time if np.ptp(time) > 0 else None


def _levels(index: pd.Index | None) -> list[Hashable]:
    return list(index.names) if isinstance(index, pd.MultiIndex) else []


def _are_years(values: FloatArray) -> bool:
    if not _YEARS[0] <= values.min() <= values.max() <= _YEARS[-1] or (values % 1).any():
        return False
    return int(np.count_nonzero(np.diff(np.unique(values)) == 1)) >= DEFAULT_FOLDS - 1


def _holds_dates(values: xr.Variable) -> bool:
    if values.dtype.kind != "O":
        return values.dtype.kind == "M"
    return hasattr(times.first_object(values.values), "year")  # cftime, date and Period alike


def _coordinate(samples: Samples, name: Hashable) -> FloatArray:
    """Return a coordinate, or the positions along a bare dimension, as a number for each sample."""
    if name not in samples.coords:
        return samples.positions((name,)).astype(np.float64)
    values = samples.coords[name]
    return _as_numbers(read_predictor(str(name), values))[samples.positions(values.dims)]


def _as_numbers(column: Predictor) -> FloatArray:
    if column.kind == "time":
        return times.to_days(column.values, times.calendar_of(column.values))
    if column.kind == "label":
        return pd.factorize(column.values, sort=True)[0].astype(np.float64)
    return column.values


def numbered(samples: Samples) -> dict[Hashable, FloatArray]:
    """Return what may count time or name runs, as a number for each sample."""
    stacked = [dim for dim in samples.dims if _levels(index_of(samples.coords, dim))]
    coords = [name for name, values in samples.coords.variables.items() if values.ndim]
    names = [name for name in dict.fromkeys([*samples.dims, *coords]) if name not in stacked]
    columns = {k: _as_numbers(v) for k, v in samples.predictors.items() if v.kind != "number"}
    return columns | {name: _coordinate(samples, name) for name in names}
