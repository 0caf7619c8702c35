"""One step of a backtest, and what turns its predictions into forecasts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray, as_run
from hsfd.compare.out_of_fold import Cells
from hsfd.forecasting.autoregression import HilbertAR
from hsfd.forecasting.modes import Modes
from hsfd.forecasting.time_steps import TimeAxis, TimeSteps
from hsfd.forecasting.training_errors import rows_to_keep
from hsfd.problem import Problem


@dataclass(frozen=True, eq=False)
class Schedule:
    """What all steps share.

    Attributes
    ----------
    labels
        ``(n,)``: each sample's step. It is -1 before the start, and NaN if the sample is left out.
    lead
        That of any forecasts, for which the samples before a step are fitted as well.
    """

    problem: Problem
    labels: FloatArray
    lead: int | None

    @cached_property
    def time(self) -> TimeSteps:
        """The samples' runs and time steps."""
        samples = self.problem.samples
        return TimeAxis.of(samples, np.flatnonzero(self.labels < 0)).place(samples, strict=True)


@dataclass(frozen=True, eq=False)
class Step:
    """One refit."""

    number: int
    schedule: Schedule

    @property
    def later(self) -> BoolArray:
        """``(n,)``: the samples that its fit may not see."""
        return self.schedule.labels >= self.number

    @property
    def held_out(self) -> IntArray:
        """The samples that it predicts."""
        return np.flatnonzero(self.schedule.labels == self.number)

    @property
    def rows(self) -> IntArray:
        """The samples at which its fit is evaluated."""
        labels, lead = self.schedule.labels, self.schedule.lead
        return np.flatnonzero(labels <= self.number) if lead else self.held_out

    def words(self) -> str:
        """Name it in an error."""
        return f"In the fit on all before {self.schedule.problem.samples.locate(self.held_out[0])}"

    def predictions(self, fitted: FloatArray, cells: Cells) -> FloatArray:
        """Take the fitted values in `rows`; with a lead, do as ``infer(window).forecast`` would."""
        if not (lead := self.schedule.lead):
            return fitted
        problem, rows = self.schedule.problem, self.rows
        time, is_new, is_used = (
            self.schedule.time[rows],
            self.later[rows],
            problem.weights[rows] > 0,
        )
        responses = np.where(cells.missing[rows] | ~is_used[:, None], np.nan, cells.values[rows])
        earlier = np.flatnonzero(is_used & ~is_new)
        kept = as_run(earlier[rows_to_keep(time[earlier], problem.responses)])
        ar = HilbertAR(Modes.of(responses[kept] - fitted[kept], time.keys[kept]), time[kept])
        every = np.arange(len(rows))
        forecasts, _ = ar.forecast(fitted, time, responses, every, every[is_new], lead)
        return np.asarray(forecasts[is_new])
