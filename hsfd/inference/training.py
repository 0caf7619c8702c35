"""A fit's training samples, found again in the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.forecasting.time_steps import TimeAxis, TimeSteps
from hsfd.inference.series import within_budget
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples
from hsfd.problem.dependence import Units
from hsfd.results.effects import encode_on_grid
from hsfd.results.fit import Fit
from hsfd.streaming.responses import Responses
from hsfd.terms.scales import LevelScale
from hsfd.terms.series import TermSeries


def not_training_data(reason: str) -> ValueError:
    """Return the error for data that the fit was not trained on."""
    return ValueError(
        f"These are not the data that the fit was trained on: {reason}. Pass infer() the same "
        "response and predictors as fit(), or fit these first."
    )


@dataclass(frozen=True, eq=False)
class TrainingSamples:
    """The samples in use.

    Attributes
    ----------
    samples, responses
        Of all samples.
    rows
        Where the samples in use stand in `responses`.
    weights, values
        Their weights, and each term's predictors ``(n, k)`` as numbers.
    predictors
        The same as they were given.
    """

    samples: Samples
    responses: Responses
    rows: IntArray
    weights: FloatArray
    values: list[FloatArray]
    predictors: dict[str, Predictor]
    units: Units

    @classmethod
    def of(cls, fit: Fit, da: xr.DataArray, X: object) -> Self:
        """Match the data to the fit, without reading the responses."""
        problem = fit._match_training(da, X)
        samples, responses = problem.samples, problem.responses
        weights = problem.weights
        used = np.flatnonzero(weights * _has_known_levels(fit, samples))
        if len(used) < fit.training.used:
            raise not_training_data(f"it used {fit.training.used:,} samples, not {len(used):,}")
        predictors = {name: column.take(used) for name, column in samples.predictors.items()}
        values = [encode_on_grid(effect, predictors) for effect in fit.effects]
        return cls(
            samples, responses, used, weights[used], values, predictors, Units.of(samples, used)
        )

    @cached_property
    def time_axis(self) -> TimeAxis:
        """What dates the samples."""
        return TimeAxis.of(self.samples, self.rows)

    @cached_property
    def time(self) -> TimeSteps:
        """Their runs and steps."""
        return self.time_axis.place(self.samples)[self.rows]

    def keep(self, kept: BoolArray) -> Self:
        """Leave out some samples."""
        rows = np.flatnonzero(kept)
        return replace(
            self,
            rows=self.rows[rows],
            weights=self.weights[rows],
            values=[values[rows] for values in self.values],
            predictors={name: column.take(rows) for name, column in self.predictors.items()},
            units=self.units.take(rows),
        )

    def spread(self, values: np.ndarray, fill: int = 0) -> np.ndarray:
        """Give values ``(n, ...)`` a row for every sample of `responses`, `fill` where unused."""
        if len(values) == len(self.responses.data):
            return values
        full = np.full((len(self.responses.data), *values.shape[1:]), fill, values.dtype)
        full[self.rows] = values
        return full

    def modes(self, fit: Fit) -> list[TermSeries]:
        """Give each of the fit's terms as long a series as its units can bear."""
        series, constant = [], []
        for index, (effect, values) in enumerate(zip(fit.effects, self.values, strict=True)):
            # In time order, and a value that a unit repeats only once.
            order = np.lexsort([*values.T, self.units.of_sample])
            rows = np.column_stack([self.units.of_sample, values])[order]
            distinct = rows[np.append(True, np.diff(rows, axis=0).any(axis=1)), 1:]
            grids = [axis.grid for axis in effect.axes]
            series.append(effect.term.series(grids, distinct, effect.tuning, fit.terms))
            constant += [index] * (len(distinct) == self.units.count)
        shortened = within_budget([series[index] for index in constant], self.units.count)
        for index, modes in zip(constant, shortened, strict=True):
            series[index] = modes
        return within_budget(series, fit.training.used)

    def require_same_predictors(self, fit: Fit) -> None:
        """Compare the samples with what the fit remembers of its own."""
        if len(self.rows) != fit.training.used:
            raise not_training_data(
                f"it used {fit.training.used:,} samples, not {len(self.rows):,}"
            )
        for effect, values in zip(fit.effects, self.values, strict=True):
            ordered, rug = np.sort(values[:, 0]), np.array(effect.rug)
            slack = 1e-5 * np.ptp(rug)
            nearest = ordered[np.searchsorted(ordered, rug - slack).clip(max=len(ordered) - 1)]
            if np.abs(nearest - rug).max() > slack:
                raise not_training_data(f"the values of {effect.predictors[0]!r} differ")


def _has_known_levels(fit: Fit, samples: Samples) -> BoolArray:
    """Flag the samples of no new level. A sample without a response may well have one."""
    known = np.ones(samples.size, bool)
    for scale in {axis.name: axis.scale for e in fit.effects for axis in e.axes}.values():
        if isinstance(scale, LevelScale):
            column = samples.predictors[scale.name]
            found = LevelScale.of(column)
            new = [code for code, level in enumerate(found.levels) if level not in scale.levels]
            known &= ~np.isin(found.encode(column), new)
    return known
