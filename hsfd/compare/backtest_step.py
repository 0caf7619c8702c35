"""One step of a backtest, and what turns its predictions into forecasts."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.compare.method import Cells
from hsfd.forecasting.autoregression import HilbertAR, History
from hsfd.forecasting.time_steps import TimeAxis
from hsfd.problem.problem import Problem
from hsfd.streaming.draws import add_by_cell
from hsfd.streaming.responses import Responses
from hsfd.streaming.scheduling import compute_if_local

# A backtest that is too long to learn the autoregression in every step learns it so many times.
# In between it reads only so many steps of the history, as older ones have next to no weight.
_REFITS, _RECENT_STEPS = 24, 256


def loaded(problem: Problem, lead: int | None) -> Problem:
    """Load what forecasts need whole, or what is by cell and small."""
    size, arrays = problem.responses.data.size, problem.arrays_by_cell
    if not lead and not (problem.is_by_cell and 8 * size <= budgets.LOAD_BYTES):
        return problem
    if size > budgets.FORECAST_VALUES and is_chunked(problem):
        raise ValueError(
            f"A backtest with lead= holds the errors of all cells, and {size:,} values are too "
            f"many; the limit is {budgets.FORECAST_VALUES:,}. Coarsen or load the data, or call "
            "forecast on one fit."
        )

    def read(values: Responses) -> Responses:
        return replace(values, data=np.asarray(compute_if_local(values.data)))

    fields = [replace(field, values=read(field.values)) for field in arrays]
    return replace(
        problem,
        responses=read(problem.responses),
        fields=dict(zip(problem.fields, fields, strict=False)),
        cell_weights=problem.cell_weights and fields[-1],
    )


def is_chunked(problem: Problem) -> bool:
    """Tell whether the responses, or any predictors or weights by cell, are in chunks."""
    return problem.responses.chunked or any(own.values.chunked for own in problem.arrays_by_cell)


class Forecasts:
    """Adds the error to expect, as ``infer(window).forecast`` would. It takes the steps in turn."""

    def __init__(self, problem: Problem, labels: FloatArray, lead: int) -> None:
        self._labels, self._lead, self._observed = labels, lead, problem.weights > 0
        time_axis = TimeAxis.of(problem.samples, np.flatnonzero(labels < 0))
        self._time = time_axis.place(problem.samples, strict=True)
        steps = np.unique(labels[labels >= 0])
        is_long = len(steps) * problem.responses.data.size > budgets.RELEARNED_VALUES
        self._refits = set(steps[:: math.ceil(len(steps) / _REFITS) if is_long else 1])

    def __call__(self, step: int, rows: IntArray, fitted: FloatArray, cells: Cells) -> FloatArray:
        """Return a step's forecasts, given its fitted values in all `rows` up to its end."""
        time, is_new = self._time[rows], self._labels[rows] == step
        known = self._observed[rows]
        if step not in self._refits:
            known = known & (time.steps > time.steps[is_new].min() - self._reach)
        errors = cells.values[rows[known]] - fitted[known]
        errors[cells.missing[rows[known]]] = np.nan
        if step in self._refits:
            earlier = ~is_new[known]
            self._ar = HilbertAR.of(
                errors[earlier][(o := time[known][earlier].order)], time[known][earlier][o]
            )
        modes, forecasts = self._ar.modes, fitted[is_new]
        order = time[known].order
        sample = errors.take(modes.picked, axis=1)
        seen = order[~np.isnan(sample).all(axis=1)[order]]
        plan = History(self._ar, sample[seen], time[known][seen]).plan(time[is_new], self._lead)
        return np.asarray(add_by_cell(forecasts, plan.rows, plan, errors, seen))

    @property
    def _reach(self) -> int:
        return self._lead + max(_RECENT_STEPS, 32 * max(self._time.periods, default=1))


@dataclass(frozen=True, eq=False)
class Step:
    """One refit.

    Attributes
    ----------
    labels
        ``(n,)``: each sample's step. It is -1 before the start, and NaN if the sample is left out.
    correct
        Makes forecasts, for which the samples before the step are fitted as well.
    """

    number: int
    labels: FloatArray
    correct: Forecasts | None

    @property
    def later(self) -> BoolArray:
        """``(n,)``: the samples that its fit may not see."""
        return self.labels >= self.number

    @property
    def held_out(self) -> IntArray:
        """The samples that it predicts."""
        return np.flatnonzero(self.labels == self.number)

    @property
    def rows(self) -> IntArray:
        """The samples at which its fit is evaluated."""
        return np.flatnonzero(self.labels <= self.number) if self.correct else self.held_out
