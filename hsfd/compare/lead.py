"""What turns a backtest's predictions into forecasts."""

import math
from dataclasses import replace

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.compare.method import Cells
from hsfd.inference.memory import Memory
from hsfd.inference.timeline import Clock
from hsfd.problem import Problem
from hsfd.streaming.scheduling import compute_if_local

# A backtest that is too long to learn the autoregression in every step learns it so many times.
# In between it reads only so many steps of the history, as older ones have next to no weight.
_LESSONS, _RECENT_STEPS = 24, 256


def loaded(problem: Problem) -> Problem:
    """Load chunked responses: a forecast of one cell draws on the errors of all."""
    responses = problem.responses
    if responses.chunked and responses.data.size > budgets.FORECAST_VALUES:
        raise ValueError(
            f"A backtest with lead= holds the errors of all cells, and {responses.data.size:,} "
            f"values are too many; the limit is {budgets.FORECAST_VALUES:,}. Coarsen or load the "
            "response, or call forecast on one fit."
        )
    data = np.asarray(compute_if_local(responses.data))
    return replace(problem, responses=replace(responses, data=data))


class Forecasts:
    """Adds the error to expect, as ``infer(window).forecast`` would. It takes the steps in turn."""

    def __init__(self, problem: Problem, labels: FloatArray, lead: int) -> None:
        self._labels, self._lead, self._observed = labels, lead, problem.weights > 0
        clock = Clock.of(problem.samples, np.flatnonzero(labels < 0))
        self._timeline = clock.place(problem.samples, strict=True)
        steps = np.unique(labels[labels >= 0])
        is_long = len(steps) * problem.responses.data.size > budgets.RELEARNED_VALUES
        self._lessons = set(steps[:: math.ceil(len(steps) / _LESSONS) if is_long else 1])

    def __call__(self, step: int, rows: IntArray, fitted: FloatArray, cells: Cells) -> FloatArray:
        """Return a step's forecasts, given its fitted values in all `rows` up to its end."""
        timeline, is_new = self._timeline[rows], self._labels[rows] == step
        known = self._observed[rows]
        if step not in self._lessons:
            known = known & (timeline.steps > timeline.steps[is_new].min() - self._reach)
        errors = cells.values[rows[known]] - fitted[known]
        errors[cells.missing[rows[known]]] = np.nan
        if step in self._lessons:
            earlier = ~is_new[known]
            self._memory = Memory.of(errors[earlier], timeline[known][earlier])
        expected = self._memory.expected(errors, timeline[known], timeline[is_new], self._lead)
        return np.asarray(fitted[is_new] + expected)

    @property
    def _reach(self) -> int:
        return self._lead + max(_RECENT_STEPS, 32 * max(self._timeline.periods, default=1))
