"""Samples as runs through time, in the steps of the training data."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs.samples import Samples
from hsfd.problem.dependence import Units, numbered

_RUN_APART = 2**40  # in steps

_CYCLES = (1, 7, 365.25)  # in days

_LONGEST_CYCLE = 336  # in steps: a week of half-hours

# Of a step. Months differ from their mean by 8%, and a day on which the clocks change by 4%.
_SLACK = 0.15

# The weights of so many half-lives stay within the range of a float.
_HALF_LIVES = 512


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
        return replace(self, runs=self.runs[rows], steps=self.steps[rows])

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

    def latest(self, wanted: "TimeSteps", lead: int) -> tuple[IntArray, IntArray]:
        """Find the last row `lead` or more steps before each wanted one, and its age or 0."""
        before = wanted.keys - min(lead, _RUN_APART // 2)
        places = np.searchsorted(self.keys[self.order], before, side="right") - 1
        rows = self.order[places]
        found = (places >= 0) & (self.runs[rows] == wanted.runs)
        return rows, np.where(found, wanted.steps - self.steps[rows], 0)

    def mean(self, values: FloatArray, half_life: float) -> FloatArray:
        """Return the exponential mean of ``(n, k)`` up to each row. A missing step counts as 0."""
        if half_life not in self._stretches:
            self._stretches[half_life] = list(self._growth(half_life))
        means = np.empty_like(values)
        for rows, growth, last, link in self._stretches[half_life]:
            part = values[rows] * (growth * (1 - 0.5 ** (1 / half_life)))
            part[0] += means[last] * link if link else 0
            means[rows] = np.multiply(_accumulate(part), 1 / growth, out=part)
        return means

    def _growth(self, half_life: float) -> Iterator[tuple[IntArray, FloatArray, int, float]]:
        """Yield stretches of rows with their growing weights, the row before, and its weight."""
        time = np.append(np.inf, np.diff(self.keys[self.order])) / half_life
        stretches = time.clip(max=_HALF_LIVES).cumsum() // _HALF_LIVES
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(stretches)) + 1, len(self)]):
            growth = 2 ** np.append(0, time[start + 1 : stop]).cumsum()[:, None]
            yield self.order[start:stop], growth, self.order[start - 1], 0.5 ** time[start]

    @cached_property
    def _stretches(self) -> dict[float, list[tuple[IntArray, FloatArray, int, float]]]:
        return {}


def _accumulate(values: FloatArray, run: int = 16) -> FloatArray:
    """Take running sums down the rows, in place. `cumsum` is slow there, one column at a time."""
    if values.size < budgets.STRIP_VALUES // run:
        return values.cumsum(axis=0, out=values)
    for row in range(1, run):
        values[row::run] += values[row - 1 : -1 : run]
    before = values[run - 1 :: run].cumsum(axis=0)
    values[run:] += before.repeat(run, axis=0)[: len(values[run:])]
    return values


@dataclass(frozen=True)
class TimeAxis:
    """The coordinate that counts time, if any, with its step and the periods of `TimeSteps`."""

    name: Hashable | None = None
    step: float = 1.0
    periods: tuple[int, ...] = ()

    @classmethod
    def of(cls, samples: Samples, rows: IntArray) -> Self:
        """Find what dates the training samples at `rows`."""
        units = Units.in_time(samples, rows)
        for name, values in numbered(samples).items():
            time, unit = np.unique(values[rows], return_inverse=True)
            if len(time) < 2 or not np.array_equal(unit, units.of_sample):
                continue
            gaps = np.diff(time)
            step = float(gaps[np.diff(np.asarray(units.steps)) == 1].mean())
            if units.days is not None and np.array_equal(time, units.days):
                cycles = np.array(_CYCLES) / step
                whole = (np.abs(cycles - cycles.round()) < 0.2) & (cycles < _LONGEST_CYCLE + 1)
                return cls(name, step, tuple(int(p) for p in cycles.round()[whole] if p > 1))
            if units.days is None and units.kind == "date":
                return cls(name, step)
            if units.days is None and name in samples.dims and not _is_off(gaps / gaps.min()).any():
                return cls(name, float(gaps.min()))
        return cls()

    def place(self, samples: Samples, *, strict: bool = False) -> TimeSteps:
        """Put the samples in runs and steps. If `strict`, they must lie whole steps apart."""
        if not samples.size:
            return TimeSteps(np.arange(0), np.arange(0))
        labels = numbered(samples)
        if (self.name in samples.coords or self.name in samples.predictors) and self.name in labels:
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
        runs = _runs(samples, time, labels)
        order = np.lexsort([time, runs])
        gaps, is_first = np.diff(time[order]), np.diff(runs[order]) != 0
        if strict and (off := _is_off(gaps) & ~is_first).any():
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


def _is_off(gaps: FloatArray) -> np.ndarray:
    """Flag gaps that are no whole number of steps. The step itself is known to about 1%."""
    return np.asarray(np.abs(gaps - np.rint(gaps).clip(1)) > _SLACK + gaps / 100)


def _runs(samples: Samples, time: FloatArray, labels: dict[Hashable, FloatArray]) -> IntArray:
    """Number the runs: by the dimensions beside time, then by what tells a date's rows apart."""
    grid = time.reshape(samples.shape)
    paces = [np.abs(np.diff(grid, axis=k)).mean() if n > 1 else 0 for k, n in enumerate(grid.shape)]
    along = samples.dims[int(np.argmin([pace or np.inf for pace in paces]))]
    runs = samples.positions(tuple(sorted(set(samples.dims) - {along}, key=str)))
    dates = pd.factorize(time)[0]

    def repeats(runs: IntArray) -> int:
        return len(dates) - len(pd.unique(runs * len(dates) + dates))

    if not (left := repeats(runs)):
        return runs
    codes = [np.unique(values, return_inverse=True)[1] for values in labels.values()]
    for code in sorted(codes, key=np.max):
        split = np.unique(runs * len(dates) + code, return_inverse=True)[1]
        # A run's label lasts, unlike the value of a predictor.
        if repeats(split) < left and 2 * split.max() < len(dates):
            runs, left = split, repeats(split)
    turns = pd.Series(dates).groupby([runs, dates]).cumcount().to_numpy()
    return np.unique(runs * len(dates) + turns, return_inverse=True)[1]
