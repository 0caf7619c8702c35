"""What a forecast knows of earlier errors.

Feature 0 is the latest error and feature 1 its latest change. Each further one is the recent mean
in the forecast's phase of a cycle, such as that of the last Mondays.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hsfd.arrays import FloatArray, IntArray, as_run
from hsfd.forecasting.modes import Modes
from hsfd.forecasting.time_steps import Means, TimeSteps

# Of a recent mean, in steps or cycles: short enough to follow a shift within days.
_HALF_LIFE = 3


@dataclass(frozen=True, eq=False)
class Origins:
    """The latest `rows` of a history at `time` that forecasts of the `wanted` rows start from."""

    time: TimeSteps
    rows: IntArray
    wanted: TimeSteps

    @cached_property
    def latest(self) -> IntArray | slice:
        """The `rows`, as a slice if possible."""
        return as_run(self.rows)

    @cached_property
    def previous(self) -> IntArray:
        """The row one step before the latest, or else the latest itself."""
        return self.rows - (np.diff(self.time.keys, prepend=-2) == 1)[self.latest]

    @cached_property
    def cycles(self) -> list[tuple[IntArray, FloatArray]]:
        """For each cycle, the latest place in the forecast's phase, and a weight for its age."""
        found, leads = [], self.wanted.keys - self.time.keys[self.rows]
        for k, period in enumerate(self.time.periods):
            turns = -(-leads // period)
            places, ages = self.time.phases[k].latest(self.wanted.phases[k], turns)
            found.append((places, np.where(ages, 0.5 ** ((ages - turns) / _HALF_LIFE), 0)[:, None]))
        return found


@dataclass(frozen=True, eq=False)
class Past:
    """Errors or scores ``(n, t)`` without gaps, run by run in time order."""

    time: TimeSteps
    values: FloatArray
    _cycles: dict[int, Means] = field(default_factory=dict)

    @cached_property
    def level(self) -> Means:
        """``(n, t)``: their recent mean."""
        return self.time.means(self.values, _HALF_LIFE)

    def feature(self, number: int, origins: Origins) -> FloatArray:
        """Return a feature of each forecast."""
        if number < 2:
            latest = self.values[origins.latest]
            return latest - self.values.take(origins.previous, axis=0) if number else latest
        if number not in self._cycles:
            self._cycles[number] = self.time.phases[number - 2].means(self.values, _HALF_LIFE)
        places, weights = origins.cycles[number - 2]
        return self._cycles[number][places] * weights

    def add_features(self, total: FloatArray, shared: FloatArray, origins: Origins) -> FloatArray:
        """Add the features after the first to `total`, times their `shared` coefficients."""
        for number in map(int, np.flatnonzero(shared)):
            total += shared[number] * self.feature(number + 1, origins)
        return total


@dataclass(frozen=True, eq=False)
class History:
    """Some `rows` of errors, run by run in time order, and their `sample` of the picked cells.

    It keeps the `evidence` for following its level, by the leads that were judged.
    """

    modes: Modes
    sample: FloatArray
    time: TimeSteps
    rows: IntArray
    evidence: dict[range, FloatArray] = field(default_factory=dict)

    def past(self, errors: FloatArray, cells: IntArray) -> Past:
        """Take the `rows` of the errors in any cells, and fill their gaps.

        A gap gets its cell's own last error, and the innovations that the other cells bring.
        """
        if np.array_equal(cells, self.modes.picked):
            return self.picked
        values, gaps = self.modes.carried(errors[as_run(self.rows)], self.time.keys, cells)
        return self._filled(values, gaps, cells)

    @cached_property
    def picked(self) -> Past:
        """The past of the picked cells."""
        values, gaps = self._carried
        return self._filled(values.copy() if len(gaps) else values, gaps, self.modes.picked)

    @cached_property
    def scores(self) -> Past:
        """The past of the modes."""
        return Past(self.time, self.picked.values @ self.modes.weights)

    @cached_property
    def score_level(self) -> FloatArray:
        """``(n, k)``: the modes' level in every row."""
        return self.scores.level[np.arange(len(self.time))]

    def pairs(self, leads: range) -> tuple[IntArray, Origins]:
        """Give the rows the `leads` in turn. Return those that have an origin so far back."""
        lead = leads.start + np.arange(len(self.time)) % len(leads)
        latest, ages = self.time.latest(self.time, lead)
        rows = np.flatnonzero(ages == lead)
        return rows, Origins(self.time, latest[rows], self.time[rows])

    def _filled(self, values: FloatArray, gaps: IntArray, cells: IntArray) -> Past:
        if len(gaps) and len(self.modes.loadings):
            guesses = self._innovations @ self.modes.loadings[:, cells]
            values.put(gaps, values.take(gaps) + guesses.take(gaps))
        return Past(self.time, values)

    @cached_property
    def _carried(self) -> tuple[FloatArray, IntArray]:
        return self.modes.carried(self.sample, self.time.keys, self.modes.picked)

    @cached_property
    def _innovations(self) -> FloatArray:
        """The scores of what is new in each row. A value that was carried has nothing new."""
        values, rho = self._carried[0], self.modes.rho[self.modes.picked].clip(0)
        steps, places = np.unique_inverse(np.diff(self.time.keys, prepend=-np.inf))
        carried = (rho ** steps[:, None])[places]
        carried[1:] *= values[:-1]
        return self.modes.kriged(np.subtract(values, carried, out=carried), np.isnan(self.sample))
