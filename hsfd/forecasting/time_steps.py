"""Samples as runs through time, in the steps of the training data."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, as_run
from hsfd.inputs.samples import Samples
from hsfd.problem.dependence import Units, numbered

_RUN_APART = 2**40  # in steps

_CYCLES = (1, 7, 365.25)  # in days

_LONGEST_CYCLE = 336  # in steps: a week of half-hours

# Of a step. Months differ from their mean by 8%, and a day on which the clocks change by 4%.
# Pentads, dekads and 8-day composites are up to 3 days off at the end of a month or year.
_SLACK, _COMPOSITE_SLACK, _COMPOSITE_DAYS = 0.15, 0.4, (5, 8, 10, 15, 16)

# Exponential means take so many rows in one matrix product.
_BLOCK = 16


@dataclass(frozen=True, eq=False)
class TimeSteps:
    """Each row's run and time step ``(n,)``, and the lengths in steps of the calendar's cycles."""

    runs: IntArray
    steps: IntArray
    periods: tuple[int, ...] = ()

    def __len__(self) -> int:
        """Count the rows."""
        return len(self.steps)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        """Take some rows."""
        return type(self)(self.runs[rows], self.steps[rows], self.periods)

    @cached_property
    def keys(self) -> IntArray:
        """``(n,)``: the steps, with each run far after the one before."""
        return self.runs.astype(np.int64) * _RUN_APART + self.steps

    @cached_property
    def order(self) -> IntArray:
        """``(n,)``: the rows, run by run in time order."""
        return np.argsort(self.keys, kind="stable")

    @cached_property
    def phases(self) -> list["TimeSteps"]:
        """For each cycle, the rows with a run for each of its phases, such as the Mondays."""
        return [TimeSteps(self.runs * p + self.steps % p, self.steps // p) for p in self.periods]

    def latest(self, wanted: "TimeSteps", lead: int | IntArray) -> tuple[IntArray, IntArray]:
        """Find the last row `lead` or more steps before each wanted one, and its age or 0.

        The row is given as its place in `order`.
        """
        keys = self.keys[self.order]
        places = np.searchsorted(keys, wanted.keys - lead, side="right") - 1
        ages = wanted.keys - keys[places]
        return places, np.where((places >= 0) & (ages < _RUN_APART // 2), ages, 0)

    def mean(self, values: FloatArray, half_life: float) -> FloatArray:
        """Return the exponential mean of ``(n, k)`` up to each place in `order`.

        A missing step counts as 0.
        """
        shares = values[as_run(self.order)] * (1 - 0.5 ** (1 / half_life))
        return _decaying_sums(shares, self.keys[self.order], half_life)

    def means(self, values: FloatArray, half_life: float) -> "Means":
        """Do the same for many columns, to be indexed by an array of places."""
        if values.size <= budgets.STRIP_VALUES // 8 or values.shape[1] < 4 or len(self) < _BLOCK:
            return self.mean(values, half_life)
        return _BlockMeans(values[as_run(self.order)], self.keys[self.order], half_life)


class _BlockMeans:
    """Exponential means of many columns, worked out in the places that are asked for.

    The recursion takes one value at a time, so it only gives the sums at the blocks' ends. A block
    that is asked for takes in the end of the one before, and a matrix product gives its means.
    """

    def __init__(self, values: FloatArray, keys: IntArray, half_life: float) -> None:
        self._values, self._keys, self._half_life = values, keys, half_life
        whole = len(keys) // _BLOCK * _BLOCK
        blocks, keys = values[:whole].reshape(-1, _BLOCK, values.shape[1]), keys[:whole]
        keys = keys.reshape(-1, _BLOCK)
        sums = (self._decay(keys[:, None, -1:] - keys[:, None]) @ blocks)[:, 0]
        self._ends = _decaying_sums(sums, keys[:, -1], half_life)

    def __getitem__(self, places: IntArray) -> FloatArray:
        numbers, within = np.divmod(places % len(self._keys), _BLOCK)
        is_needed = np.bincount(numbers) > 0
        needed = np.flatnonzero(is_needed)
        rows = (needed[:, None] * _BLOCK + np.arange(_BLOCK)).clip(max=len(self._keys) - 1)
        keys, blocks = self._keys[rows], self._values[rows]
        later = slice(int(0 in needed), None)
        links = self._decay(keys[later, :1] - self._keys[rows[later, :1] - 1])
        blocks[later, 0] += links * self._ends[needed[later] - 1]
        # Blocks without a missing step all have the same weights.
        means = _weights(np.arange(_BLOCK), self._half_life) @ blocks
        if len(odd := np.flatnonzero(keys[:, -1] - keys[:, 0] != _BLOCK - 1)):
            means[odd] = _weights(keys[odd], self._half_life) @ blocks[odd]
        found = (is_needed.cumsum() - 1)[numbers] * _BLOCK + within
        return np.asarray(means.reshape(-1, blocks.shape[2])[as_run(found)])

    def _decay(self, steps: np.ndarray) -> FloatArray:
        return np.asarray(np.exp2(steps / -self._half_life))


Means: TypeAlias = FloatArray | _BlockMeans


def _weights(keys: IntArray, half_life: float) -> FloatArray:
    """Return what takes exponential means within blocks of rows at `keys`."""
    decay = np.exp2(np.abs(keys[..., None] - keys[..., None, :]) / -half_life)
    return np.asarray((1 - 0.5 ** (1 / half_life)) * np.tril(decay))


def _decaying_sums(values: FloatArray, keys: IntArray, half_life: float) -> FloatArray:
    """Add each row to the decayed sum of those before, by solving a bidiagonal system."""
    from scipy.linalg.lapack import dtbtrs

    band = np.ones((len(keys), 2))
    band[:-1, 1] = -np.exp2(np.diff(keys) / -half_life)
    return np.asarray(dtbtrs(band.T, values, "L", diag="U")[0])


@dataclass(frozen=True)
class TimeAxis:
    """The coordinate that counts time, if any, its step, and the periods of `TimeSteps`.

    Regular stamps lie whole steps apart, to within `slack` of a step.
    """

    name: Hashable | None = None
    step: float = 1.0
    periods: tuple[int, ...] = ()
    slack: float = _SLACK

    @classmethod
    def of(cls, samples: Samples, rows: IntArray) -> Self:
        """Find what dates the training samples at `rows`."""
        units = Units.in_time(samples, rows)
        for name, values in numbered(samples).items():
            time, unit = np.unique(values[rows], return_inverse=True)
            if len(time) < 2 or not np.array_equal(unit, units.of_sample):
                continue
            step = float(np.ptp(time) / np.ptp(np.asarray(units.steps)))
            if units.days is not None and np.array_equal(time, units.days):
                cycles = np.array(_CYCLES) / step
                whole = (np.abs(cycles - cycles.round()) < 0.2) & (cycles < _LONGEST_CYCLE + 1)
                periods = tuple(int(period) for period in cycles.round()[whole] if period > 1)
                slack = _COMPOSITE_SLACK if round(step) in _COMPOSITE_DAYS else _SLACK
                return cls(name, step, periods, slack)
            if units.days is None and units.kind == "date":
                return cls(name, step)
            gaps = np.diff(time) / np.diff(time).min()
            if units.days is None and name in samples.dims and not _is_off(gaps, _SLACK).any():
                return cls(name, float(np.ptp(time) / np.rint(gaps).sum()))
        return cls()

    def place(self, samples: Samples, *, strict: bool = False) -> TimeSteps:
        """Put the samples in runs and steps. If `strict`, they must lie whole steps apart."""
        if not samples.size:
            return TimeSteps(np.arange(0), np.arange(0))
        clocks = {name: own for name, own in samples.predictors.items() if name == self.name}
        is_named = self.name in samples.coords or clocks
        if is_named and self.name in (labels := numbered(replace(samples, predictors=clocks))):
            time = labels[self.name] / self.step
        elif self.name in samples.dims and len(samples.dims) > 1:
            time = samples.positions((self.name,)).astype(np.float64)
        else:
            units = Units.in_time(samples, np.arange(samples.size))
            time = np.asarray(units.steps, np.float64)[units.of_sample]
            # Only an axis of days has periods, and it can read dates under any name.
            if self.periods and units.days is not None:
                time = units.days[units.of_sample] / self.step
        # Rows without a time pad their runs.
        time = np.where(np.isnan(time), np.nanmax(time) + 1 + np.isnan(time).cumsum(), time)
        runs = _runs(samples, time)
        order = np.lexsort([time, runs])
        gaps, is_first = np.diff(time[order]), np.diff(runs[order]) != 0
        if strict and (off := _is_off(gaps, self.slack) & ~is_first).any():
            earlier, later = order[off.argmax() :][:2]
            raise ValueError(
                f"A forecast needs regular time stamps, but {samples.locate(later)} lies "
                f"{gaps[off][0]:.3g} of the training data's steps after {samples.locate(earlier)}. "
                "Resample the history and X to that step; whole steps may be missing."
            )
        steps = np.empty(len(time), np.int64)
        since = np.append(0, np.rint(gaps).clip(1, 2**31).cumsum())
        first = np.flatnonzero(np.append(True, is_first))[runs[order]]
        steps[order] = since - since[first] + np.rint(time[order][first] - time.min())
        return TimeSteps(runs, steps, self.periods)


def _is_off(gaps: FloatArray, slack: float) -> np.ndarray:
    """Flag gaps that are no whole number of steps. The step itself is known to about 1%."""
    return np.asarray(np.abs(gaps - np.rint(gaps).clip(1)) > slack + gaps / 100)


def _runs(samples: Samples, time: FloatArray) -> IntArray:
    """Number the runs: by the dimensions beside time, then by what tells a date's rows apart."""
    if len(samples.dims) == 1 and (np.diff(time) > 0).all():
        return np.zeros(len(time), np.intp)
    grid = time.reshape(samples.shape)
    paces = [np.abs(np.diff(grid, axis=k)).mean() if n > 1 else 0 for k, n in enumerate(grid.shape)]
    along = samples.dims[int(np.argmin([pace or np.inf for pace in paces]))]
    runs = samples.positions(tuple(sorted(set(samples.dims) - {along}, key=str)))
    dates = pd.factorize(time)[0]

    def repeats(runs: IntArray) -> int:
        return len(dates) - len(pd.unique(runs * len(dates) + dates))

    if not (left := repeats(runs)):
        return runs
    codes = [np.unique(values, return_inverse=True)[1] for values in numbered(samples).values()]
    for code in sorted(codes, key=np.max):
        split = np.unique(runs * len(dates) + code, return_inverse=True)[1]
        # A run's label lasts, unlike the value of a predictor.
        if repeats(split) < left and 2 * split.max() < len(dates):
            runs, left = split, repeats(split)
    turns = pd.Series(dates).groupby([runs, dates]).cumcount().to_numpy()
    return np.unique(runs * len(dates) + turns, return_inverse=True)[1]
